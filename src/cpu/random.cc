#include "cpu/random.h"

#include <algorithm>
#include <span>

#include "cpu/axes.h"
#include "cpu/boxes.h"
#include "cpu/copy.h"
#include "cpu/parallel.h"
#include "cpu/stream_rows.h"
#include "cpu/vectorized.h"
#include "math/convert.h"
#include "plan/dtypes.h"

namespace samedice::cpu {
namespace {

using Deal = plan::Random::Deal;

// Neighbours in the stream: where the first is in the stream, the output and the probabilities.
struct Run {
  std::int64_t position, out, p, length;
};

// The tensors that are walked together.
constexpr int in_stream = 0, in_out = 1, in_p = 2, in_staging = 3;

// Collects blocks until a tile is full, then draws them and hands out their values.
class Writer {
 public:
  // The output and the probabilities are at `out` and `p`, with the types that the plan gives.
  Writer(const RandomKernels& kernels, const plan::Random& plan, void* out, const void* p)
      : kernels_(kernels),
        plan_(plan),
        out_(static_cast<char*>(out)),
        p_(static_cast<const char*>(p)),
        bytes_(size_of(plan.out.dtype)),
        per_block_(plan.distribution.per_block()) {
    list_.limit = tile_blocks;
    list_.key = plan.seed;
    list_.rounds = plan.rounds;
    list_.counts_high = plan.deal != Deal::portable;
  }

  // Elements [begin, end) of a walk that starts at this position.
  void write(const Axes<3>& axes, std::int64_t position, std::int64_t begin, std::int64_t end) {
    const Offsets<3> strides = axes.inner().strides;
    out_stride_ = strides[in_out];
    p_stride_ = strides[in_p];
    for_each_stream_rows(axes, begin, end, [&](StreamRows<3> rows) {
      rows.at[in_stream] += position;
      write_rows(rows);
    });
    flush();
  }

 private:
  static constexpr std::int64_t most_pieces = 4 * BlockList::most_ranges;

  void flush() {
    if (list_.blocks == 0) return;
    const plan::Distribution& distribution = plan_.distribution;
    char* const first_out = out_ + pieces_[0].out * bytes_;
    const Destination destination{first_out, (plan_.deal == Deal::grid ? 1 : per_block_) * bytes_};
    for (int k = 0; k < (distribution.portable ? distribution.words : 1); ++k) {
      const math::PortableStream origin{};
      kernels_.draw(list_, origin.counter(distribution.uses[k], 0).low, words_.use[k], destination);
    }
    if (plan_.probabilities) decide();
    const std::int64_t count = list_.blocks * per_block_;
    if (plan_.deal != Deal::grid && out_stride_ == 1) {
      join_pieces();
      kernels_.values(distribution, words_, {count, out_, pieces_, piece_count_});
    } else {
      const Piece all{0, 0, 0, count};
      kernels_.values(distribution, words_, {count, values_, &all, 1});
      hand_out();
    }
    list_.clear();
    piece_count_ = 0;
  }

  // A shard's rows of whole blocks follow each other in the tile, and perhaps in the output.
  void join_pieces() {
    Piece& first = pieces_[0];
    std::int64_t length = first.length;
    for (std::int64_t k = 1; k < piece_count_; length += pieces_[k++].length) {
      if (pieces_[k].value != first.value + length || pieces_[k].out != first.out + length) return;
    }
    first.length = length;
    piece_count_ = 1;
  }

  // Lists up to `wanted` blocks, and returns how many.
  std::int64_t add_blocks(math::Counter first, std::int64_t wanted) {
    for (;; flush()) {
      if (const std::int64_t blocks = list_.add(first, wanted)) return blocks;
    }
  }

  void add_piece(std::int64_t value, const Run& run, std::int64_t done, std::int64_t length) {
    pieces_[piece_count_++] = {value, run.out + done * out_stride_, run.p + done * p_stride_,
                               length};
  }

  void write_rows(StreamRows<3> rows) {
    while (rows.count > 0) {
      const Run run{rows.at[in_stream], rows.at[in_out], rows.at[in_p], rows.length};
      plan_.deal == Deal::grid ? write_grid(run) : write_in_order(run);
      rows.skip(1);
      if (plan_.deal != Deal::portable) continue;
      Piece* next = pieces_ + piece_count_;
      piece_count_ += list_.add_rows<2>(
          rows.at[in_stream], rows.length, rows.step[in_stream], rows.count, [&](auto value) {
            *next++ = {value, rows.at[in_out], rows.at[in_p], rows.length};
            rows.skip(1);
          });
    }
  }

  void write_in_order(const Run& run) {
    for (std::int64_t done = 0; done < run.length;) {
      const auto position = static_cast<std::uint64_t>(run.position + done);
      const auto skip = static_cast<std::int64_t>(position % 4);
      const math::Counter first = plan_.deal == Deal::portable
                                      ? math::Counter{position / 4, plan_.offset}
                                      : math::Counter{plan_.offset / 4, position / 4};
      const std::int64_t blocks = add_blocks(first, (skip + run.length - done + 3) >> 2);
      const std::int64_t length = std::min(run.length - done, 4 * blocks - skip);
      add_piece(4 * (list_.blocks - blocks) + skip, run, done, length);
      done += length;
    }
  }

  void write_grid(const Run& run) {
    for (std::int64_t done = 0; done < run.length;) {
      const std::int64_t position = run.position + done;
      if (position < launch_.begin || position >= launch_.end) {
        launch_ = plan_.launches.at(position, plan_.offset);
      }
      const std::int64_t period = per_block_ * launch_.threads;
      const std::int64_t begin = (position - launch_.begin) % period;
      const std::int64_t length =
          std::min({run.length - done, launch_.end - position, period - begin});
      done += write_step(run, done, (position - launch_.begin) / period, begin, begin + length);
    }
  }

  // Takes elements from [begin, end) of one step of the grid, and returns how many. A thread's
  // block serves elements a whole grid apart, so a long range shares blocks between its turns.
  std::int64_t write_step(const Run& run, std::int64_t done, std::int64_t step, std::int64_t begin,
                          std::int64_t end) {
    const std::int64_t threads = launch_.threads;
    const math::GridStream stream{plan_.seed, launch_.offset, threads, 1};
    std::int64_t thread = 0;
    std::int64_t stop = threads;
    if (end - begin <= threads) {
      thread = begin % threads;
      stop = std::min(threads, thread + end - begin);
      end = begin + stop - thread;
    }
    while (thread < stop) {
      const std::int64_t blocks = add_blocks(stream.counter(thread, step), stop - thread);
      const std::int64_t value = (list_.blocks - blocks) * per_block_;
      for (std::int64_t turn = 0; turn < per_block_; ++turn) {
        const std::int64_t start = turn * threads + thread;
        const std::int64_t first = std::max(begin, start);
        const std::int64_t length = std::min(end, start + blocks) - first;
        if (length <= 0) continue;
        add_piece(value + (first - start) * per_block_ + turn, run, done + first - begin, length);
      }
      thread += blocks;
    }
    return end - begin;
  }

  void decide() {
    const ConstView& p = *plan_.probabilities;
    for (const Piece& piece : std::span(pieces_, piece_count_)) {
      const void* packed = p_ + piece.p * size_of(p.dtype);
      if (p_stride_ != 1) {
        copy_run(packed, p_stride_, values_, 1, piece.length, size_of(p.dtype));
        packed = values_;
      }
      kernels_.decide(plan_.distribution, p.dtype, packed, piece.length,
                      words_.use[0] + piece.value);
    }
  }

  void hand_out() {
    const std::int64_t bytes = bytes_;
    const std::int64_t stride = plan_.deal == Deal::grid ? per_block_ : 1;
    for (const Piece& piece : std::span(pieces_, piece_count_)) {
      const char* from = values_ + piece.value * bytes;
      void* to = out_ + piece.out * bytes;
      if (stride > 1 && out_stride_ == 1) {
        kernels_.gather(from, stride, bytes, piece.length, to);
      } else {
        copy_run(from, stride, to, out_stride_, piece.length, bytes);
      }
    }
  }

  const RandomKernels& kernels_;
  const plan::Random& plan_;
  char* out_;
  const char* p_;
  std::int64_t bytes_, per_block_;
  std::int64_t out_stride_ = 1, p_stride_ = 1;
  math::GridLaunch launch_{};
  BlockList list_;
  std::int64_t piece_count_ = 0;
  Piece pieces_[most_pieces];
  WordTile words_;
  alignas(64) char values_[4 * tile_blocks * sizeof(double)];
};

// For an output, or probabilities, whose memory does not run along the stream: `across` says which.
void write_permuted(const RandomKernels& kernels, const plan::Random& plan, Axes<3> axes,
                    int across, int threads) {
  constexpr std::int64_t box_bytes = 32 << 10;
  const std::int64_t bytes = size_of(plan.out.dtype);
  const std::int64_t p_bytes = plan.probabilities ? size_of(plan.probabilities->dtype) : 0;
  axes.sort_by(across);
  const Boxes<3> boxes(
      axes, balanced_extents(axes, in_stream, across, box_bytes / std::max(bytes, p_bytes)));
  parallel_for(boxes.count(), threads, Schedule::even, [&](int, auto begin, auto end) {
    alignas(64) char values[box_bytes], p[box_bytes];
    Writer writer(kernels, plan, values, p);
    for (std::int64_t i = begin; i < end; ++i) {
      const Box<3> box = boxes[i];
      if (plan.probabilities) {
        copy_box(element(*plan.probabilities, box.corner[in_p]), p,
                 box.axes.joined<in_p, in_staging>(), p_bytes);
      }
      writer.write(box.axes.joined<in_stream, in_staging, in_staging>(),
                   plan.positions.first + box.corner[in_stream], 0, box.axes.count());
      copy_box(values, element(plan.out, box.corner[in_out]), box.axes.joined<in_staging, in_out>(),
               bytes);
    }
  });
}

}  // namespace

void random(const plan::Random& plan) {
  const auto& kernels = active_kernels<RandomKernels>();
  if (plan.out.size() == 0) return;
  const ConstView p = plan.probabilities.value_or(plan.out);
  Axes<3> all(plan.out.shape, {&plan.positions.strides, &plan.out.strides, &p.strides});
  all.sort_by(in_stream);
  const Axes<3> axes = all.joined<in_stream, in_out, in_p>();
  const std::int64_t count = axes.count();
  const int threads = threads_for(count, 1 << 14);
  for (const int across : {in_out, in_p}) {
    if (axes.inner().strides[across] != 0 && next_axis(axes, across) != axes.rank - 1) {
      return write_permuted(kernels, plan, axes, across, threads);
    }
  }
  constexpr std::int64_t unit = 4 * tile_blocks;
  parallel_for(math::ceil_div(count, unit), threads, Schedule::even,
               [&](int, std::int64_t begin, std::int64_t end) {
                 Writer(kernels, plan, plan.out.data, p.data)
                     .write(axes, plan.positions.first, begin * unit, std::min(end * unit, count));
               });
}

void random_block(const plan::Random& plan, const Dims& origin, const Dims& shape, void* out) {
  plan::Random block = plan;
  for (int axis = 0; axis < origin.size(); ++axis) {
    block.positions.first += origin[axis] * plan.positions.strides[axis];
  }
  block.out = {out, Layout(plan.out.dtype, shape)};
  random(block);
}

std::optional<double> bad_probability(const ConstView& p) {
  if (p.size() == 0) return {};
  Dims shape = p.shape;
  for (int axis = 0; axis < p.rank(); ++axis) {
    if (p.strides[axis] == 0) shape[axis] = 1;
  }
  Axes<1> all(shape, {&p.strides});
  all.sort_by(0);
  const Axes<1> axes = all.joined<0>();
  const std::int64_t stride = axes.inner().strides[0];
  std::optional<double> found;
  plan::visit_floating(p.dtype, [&]<class P>(P) {
    axes.for_each_run(0, axes.count(), [&](auto at, auto, std::int64_t length) {
      const auto value = [first = static_cast<const P*>(p.data) + at[0], stride](std::int64_t i) {
        return math::widen(first[i * stride]);
      };
      const auto good = [&](std::int64_t i) { return (value(i) >= 0 ? value(i) : 2) <= 1; };
      // Without an early exit, this loop vectorises.
      int all_good = 1;
      vectorized(length, [&] {
        int so_far = 1;
        for (std::int64_t i = 0; i < length; ++i) so_far &= good(i);
        all_good = so_far;
      });
      for (std::int64_t i = 0; !all_good && !found; ++i) {
        if (!good(i)) found = value(i);
      }
    });
  });
  return found;
}

}  // namespace samedice::cpu
