#include "cuda/linear_kernels.h"
#include "cuda/strided.h"
#include "cuda/warp.h"

namespace samedice::cuda {
namespace {

using std::int64_t;

constexpr int threads = 256;
constexpr int warps = threads / warp_lanes;

int64_t blocks_for(int64_t count, int64_t per_block) { return math::ceil_div(count, per_block); }

// ---- Converting rows

constexpr int moves_per_thread = 4;

struct Side {
  template <class Void>
  explicit Side(const RowsOf<Void>& rows)
      : data(const_cast<void*>(rows.view.data)),
        dtype(rows.view.dtype),
        first(rows.first),
        step(rows.view.strides[rows.view.rank() - 1]),
        walk(walk_of(rows.view.shape.without(rows.view.rank() - 1), rows.view.strides)) {}

  SAMEDICE_DEVICE int64_t offset(int64_t row, int64_t column) const {
    return walk.offsets(first + row).of[0] + column * step;
  }

  void* data;
  DType dtype;
  int64_t first, step;
  Walk<1> walk;
};

struct Move {
  Side from, to;
  Divisor width;
  int64_t elements;
  MoveOptions options;
};

template <class Real>
SAMEDICE_KERNEL(threads, 4)
void move_kernel(SAMEDICE_CONSTANT Move move) {
  const MoveOptions& options = move.options;
  const Real factor = options.factor != nullptr ? load_cached(options.factor) : 1;
  if (factor == 1 && move.from.data == move.to.data) return;
  const int64_t start = int64_t{block_index()} * threads * moves_per_thread + thread_index();
  SAMEDICE_UNROLL_BY(1)
  for (int k = 0; k < moves_per_thread; ++k) {
    const int64_t i = start + int64_t{k} * threads;
    if (i >= move.elements) return;
    const int64_t row = move.width.quotient(i);
    const int64_t column = i - row * move.width.value();
    Real value = 0;
    if (options.targets == nullptr || load_cached(options.targets + row) != options.ignore_index) {
      value =
          factor * load_as<Real>(move.from.data, move.from.dtype, move.from.offset(row, column));
    }
    store_as(move.to.data, move.to.dtype, move.to.offset(row, column), value);
  }
}

struct Gather {
  const void* from;
  DType dtype;
  Walk<1> walk;
  int64_t first, count;
  int64_t* to;
};

SAMEDICE_KERNEL(threads, 4) void gather_kernel(SAMEDICE_CONSTANT Gather gather) {
  const int64_t row = int64_t{block_index()} * threads + thread_index();
  if (row >= gather.count) return;
  const int64_t at = gather.walk.offsets(gather.first + row).of[0];
  store(gather.to + row, load_index(gather.from, gather.dtype, at));
}

// ---- The bias's gradient

struct Columns {
  const void* data;
  DType dtype;
  int64_t rows, columns, pitch;
  double* sums;
  bool first;
};

// A lane for each column, and a warp for every eighth row.
SAMEDICE_KERNEL(threads, 4) void sum_columns_kernel(SAMEDICE_CONSTANT Columns chunk) {
  const int64_t column = int64_t{block_index()} * warp_lanes + thread_index() % warp_lanes;
  const int64_t rows = column < chunk.columns ? chunk.rows : 0;
  double sum = 0;
  SAMEDICE_UNROLL_BY(4)
  for (int64_t row = thread_index() / warp_lanes; row < rows; row += warps) {
    const int64_t at = row * chunk.pitch + column;
    sum += chunk.dtype == DType::f32 ? load(static_cast<const float*>(chunk.data) + at)
                                     : load(static_cast<const double*>(chunk.data) + at);
  }
  auto* partial = reinterpret_cast<double*>(shared_memory());
  partial[thread_index()] = sum;
  sync_block();
  if (thread_index() >= warp_lanes || column >= chunk.columns) return;
  sum = chunk.first ? 0 : load(chunk.sums + column);
  for (int warp = 0; warp < warps; ++warp) sum += partial[warp * warp_lanes + thread_index()];
  store(chunk.sums + column, sum);
}

// ---- Gradients in 16 bits

struct Fit {
  const float* data;
  int64_t rows, columns, pitch;
  float* row_maxima;
  GradientScale* scale;
  bool first;
};

// The largest finite magnitude among `count` aligned floats, which fill whole packets.
SAMEDICE_DEVICE float block_maximum(const float* values, int64_t count) {
  const auto larger = [](float a, float b) { return b > a && b < INFINITY ? b : a; };
  float most = 0;
  for (int64_t i = int64_t{thread_index()} * 4; i < count; i += int64_t{threads} * 4) {
    const Packet<float> packet = load_packet(values + i);
    SAMEDICE_UNROLL
    for (int k = 0; k < 4; ++k) {
      if (i + k < count) most = larger(most, std::fabs(packet.values[k]));
    }
  }
  auto* of_warps = reinterpret_cast<float*>(shared_memory());
  most = reduce_lanes(most, warp_lanes, larger);
  if (thread_index() % warp_lanes == 0) of_warps[thread_index() / warp_lanes] = most;
  sync_block();
  for (int warp = 0; warp < warps; ++warp) most = larger(most, of_warps[warp]);
  return most;
}

SAMEDICE_KERNEL(threads, 4) void row_maxima_kernel(SAMEDICE_CONSTANT Fit fit) {
  const float most = block_maximum(fit.data + block_index() * fit.pitch, fit.columns);
  if (thread_index() == 0) store(fit.row_maxima + block_index(), most);
}

SAMEDICE_KERNEL(threads, 4) void fit_scale_kernel(SAMEDICE_CONSTANT Fit fit) {
  const float most = block_maximum(fit.row_maxima, fit.rows);
  if (thread_index() != 0) return;
  // Brings the largest into [2^14, 2^15), unless it is so small that this would take over 2^100.
  const int exponent = static_cast<int>(math::bit_cast<std::uint32_t>(most) >> 23) - 127;
  const int power = exponent < -86 ? 100 : 14 - exponent;
  const auto wanted = math::bit_cast<float>(static_cast<std::uint32_t>(power + 127) << 23);
  const float before = fit.first ? wanted : load(&fit.scale->up);
  const float up = wanted < before ? wanted : before;
  store(&fit.scale->up, up);
  store(&fit.scale->down, 1 / up);
  store(&fit.scale->change, up / before);
}

struct Narrowing {
  const float* from;
  void* to;
  int64_t elements;
  const float* factor;
};

// It takes the gaps between rows along, which no product reads.
template <class T>
SAMEDICE_KERNEL(threads, 4)
void narrow_kernel(SAMEDICE_CONSTANT Narrowing narrowing) {
  const int64_t at = (int64_t{block_index()} * threads + thread_index()) * Packet<T>::size;
  if (at >= narrowing.elements) return;
  const float factor = narrowing.factor != nullptr ? load_cached(narrowing.factor) : 1;
  const Packet<float> low = load_packet(narrowing.from + at);
  const Packet<float> high = load_packet(narrowing.from + at + 4);
  float values[8];
  SAMEDICE_UNROLL
  for (int k = 0; k < 4; ++k) {
    values[k] = low.values[k] * factor;
    values[k + 4] = high.values[k] * factor;
  }
  store_packet(static_cast<T*>(narrowing.to) + at, narrow_packet<T>(values));
}

}  // namespace

void move_rows(const Queue& queue, const RowsOf<const void>& from, const RowsOf<void>& to,
               int64_t count, const MoveOptions& options) {
  const int64_t width = to.view.shape[to.view.rank() - 1];
  if (width == 0) return;
  const bool wide = from.view.dtype == DType::f64 || to.view.dtype == DType::f64;
  queue.launch(wide ? move_kernel<double> : move_kernel<float>,
               {blocks_for(count * width, int64_t{threads} * moves_per_thread), threads},
               {Side(from), Side(to), Divisor(width), count * width, options});
}

void gather_targets(const Queue& queue, const ConstView& target, int64_t first, int64_t count,
                    int64_t* to) {
  queue.launch(
      gather_kernel, {blocks_for(count, threads), threads},
      {target.data, target.dtype, walk_of(target.shape, target.strides), first, count, to});
}

void sum_columns(const Queue& queue, const ConstView& chunk, double* sums, bool first) {
  queue.launch(
      sum_columns_kernel,
      {blocks_for(chunk.shape[1], warp_lanes), threads, threads * sizeof(double)},
      {chunk.data, chunk.dtype, chunk.shape[0], chunk.shape[1], chunk.strides[0], sums, first});
}

void fit_scale(const Queue& queue, const ConstView& chunk, float* row_maxima, GradientScale* scale,
               bool first) {
  const Fit fit{static_cast<const float*>(chunk.data),
                chunk.shape[0],
                chunk.shape[1],
                chunk.strides[0],
                row_maxima,
                scale,
                first};
  queue.launch(row_maxima_kernel, {fit.rows, threads, warps * sizeof(float)}, fit);
  queue.launch(fit_scale_kernel, {1, threads, warps * sizeof(float)}, fit);
}

void narrow_chunk(const Queue& queue, const ConstView& chunk, const View& to, const float* factor) {
  const int64_t elements = chunk.shape[0] * chunk.strides[0];
  queue.launch(to.dtype == DType::f16 ? narrow_kernel<Float16> : narrow_kernel<BFloat16>,
               {blocks_for(elements, int64_t{threads} * 8), threads},
               {static_cast<const float*>(chunk.data), to.data, elements, factor});
}

}  // namespace samedice::cuda
