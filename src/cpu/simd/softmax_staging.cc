// Moves a strided matrix to and from a buffer, as StagingKernels describes.
#include "cpu/simd/narrow_rows.h"
#include "cpu/simd/reals.h"
#include "cpu/softmax_kernels.h"

namespace samedice::cpu {
namespace simd {
namespace {

// ---- Transposing. Loads and stores put 128-bit pieces in their places, which leaves only the
// cheap shuffles within a piece. A strip is one piece high and one vector wide.

template <class Real>
constexpr int piece = 16 / sizeof(Real);

SAMEDICE_INLINE void transpose_pieces(VD (&v)[2]) {
  const VD first = hn::InterleaveLower(tag<double>, v[0], v[1]);
  v[1] = hn::InterleaveUpper(tag<double>, v[0], v[1]);
  v[0] = first;
}

SAMEDICE_INLINE void transpose_pieces(VF (&v)[4]) {
  const V64 pairs[] = {hn::BitCast(d64, hn::InterleaveLower(df, v[0], v[1])),
                       hn::BitCast(d64, hn::InterleaveLower(df, v[2], v[3])),
                       hn::BitCast(d64, hn::InterleaveUpper(df, v[0], v[1])),
                       hn::BitCast(d64, hn::InterleaveUpper(df, v[2], v[3]))};
  SAMEDICE_UNROLL for (int k = 0; k < 4; k += 2) {
    v[k] = hn::BitCast(df, hn::InterleaveLower(d64, pairs[k], pairs[k + 1]));
    v[k + 1] = hn::BitCast(df, hn::InterleaveUpper(d64, pairs[k], pairs[k + 1]));
  }
}

// Vector k has a piece of each of the columns k, k + n, k + 2n and so on.
template <int n, class D>
SAMEDICE_INLINE hn::Vec<D> load_pieces(D d, const hn::TFromD<D>* from, std::int64_t stride) {
  if constexpr (hn::MaxLanes(D()) == n) {
    return hn::LoadU(d, from);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, load_pieces<n>(half, from + hn::MaxLanes(half) * stride, stride),
                       load_pieces<n>(half, from, stride));
  }
}

// Column after column, so that what one spills into the next is overwritten.
template <int n, class D>
SAMEDICE_INLINE void store_pieces(D d, const hn::Vec<D> (&v)[n], hn::TFromD<D>* to,
                                  std::int64_t stride) {
  if constexpr (hn::MaxLanes(D()) == n) {
    SAMEDICE_UNROLL for (int k = 0; k < n; ++k) hn::StoreU(v[k], d, to + k * stride);
  } else {
    const hn::Half<D> half;
    hn::Vec<hn::Half<D>> lower[n], upper[n];
    SAMEDICE_UNROLL for (int k = 0; k < n; ++k) {
      lower[k] = hn::LowerHalf(half, v[k]);
      upper[k] = hn::UpperHalf(half, v[k]);
    }
    store_pieces(half, lower, to, stride);
    store_pieces(half, upper, to + hn::MaxLanes(half) * stride, stride);
  }
}

// Columns in a tensor or a buffer: element i of column j is at data[i + j * stride].
template <class T>
struct Columns {
  T* data;
  std::int64_t stride, height;
  std::int64_t count;  // transposing rounds this up to whole vectors
  std::int64_t ahead;  // how far to prefetch, in bytes

  SAMEDICE_INLINE bool narrow() const {
    return stride == height && height >= 2 && height <= most_narrow;
  }
};

// Calls move(i, j) for each strip. The lowest overlaps the one above instead of hanging over,
// unless the columns are lower than a piece.
template <class T, class Move>
SAMEDICE_INLINE void for_each_strip(const Columns<T>& columns, Move move) {
  using Real = RealFor<std::remove_const_t<T>>;
  const std::int64_t last = columns.height > piece<Real> ? columns.height - piece<Real> : 0;
  for (std::int64_t j = 0; j < columns.count; j += lanes_of<Real>) {
    for (std::int64_t next = 0; next < columns.height; next += piece<Real>) {
      const std::int64_t i = lesser(next, last);
      SAMEDICE_UNROLL for (std::size_t k = 0; k < piece<Real> * lanes_of<Real> * sizeof(T);
                           k += 64) {
        prefetch(columns.data + j * columns.stride,
                 columns.ahead + i * lanes_of<Real> * sizeof(T) + k);
      }
      move(i, j);
    }
  }
}

// Zips narrow columns into a buffer, or unzips them from there.
template <Shuffle kind, class Real>
void move_narrow(const Real* from, Real* to, std::int64_t pitch, std::int64_t height,
                 std::int64_t count) {
  constexpr bool zips = kind == Shuffle::zip;
  visit_narrow(height, [=](auto size) {
    constexpr int n = size;
    for (std::int64_t j = 0; j < count; j += lanes_of<Real>) {
      const auto place = [=](bool in_buffer, int k) {
        return in_buffer ? k * pitch + j : j * n + k * lanes_of<Real>;
      };
      Reals<Real> v[n];
      SAMEDICE_UNROLL_NARROW for (int k = 0; k < n; ++k) v[k] = load(from + place(!zips, k));
      shuffle<kind>(v);
      SAMEDICE_UNROLL_NARROW for (int k = 0; k < n; ++k) store(v[k], to + place(zips, k));
    }
  });
}

template <class T, class Real>
void gather_columns(const Columns<const T> from, Real* to, std::int64_t pitch) {
  if constexpr (sizeof(T) > 2) {
    if (from.narrow()) {
      return move_narrow<Shuffle::zip>(from.data, to, pitch, from.height, from.count);
    }
  }
  constexpr int n = piece<Real>;
  for_each_strip(from, [=](std::int64_t i, std::int64_t j) SAMEDICE_INLINE_LAMBDA {
    Reals<Real> v[n];
    SAMEDICE_UNROLL for (int k = 0; k < n; ++k) {
      const T* const first = from.data + i + (j + k) * from.stride;
      if constexpr (sizeof(T) == 2) {
        v[k] = widen<T>(
            load_pieces<n>(d_half, reinterpret_cast<const std::uint16_t*>(first), from.stride));
      } else {
        v[k] = load_pieces<n>(tag<Real>, first, from.stride);
      }
    }
    transpose_pieces(v);
    SAMEDICE_UNROLL for (int k = 0; k < n; ++k) {
      if (k < from.height) store(v[k], to + (i + k) * pitch + j);
    }
  });
}

template <class T, class Real>
void scatter_columns(const Real* from, std::int64_t pitch, const Columns<T> to) {
  if constexpr (sizeof(T) > 2) {
    if (to.narrow()) return move_narrow<Shuffle::unzip>(from, to.data, pitch, to.height, to.count);
  }
  constexpr int n = piece<Real>;
  for_each_strip(to, [=](std::int64_t i, std::int64_t j) SAMEDICE_INLINE_LAMBDA {
    T* const first = to.data + i + j * to.stride;
    Reals<Real> v[n];
    SAMEDICE_UNROLL for (int k = 0; k < n; ++k) v[k] =
        load(from + (k < to.height ? i + k : 0) * pitch + j);
    transpose_pieces(v);
    if constexpr (sizeof(T) == 2) {
      VHalf bits[n];
      SAMEDICE_UNROLL for (int k = 0; k < n; k += 2) {
        const V16 both = narrow<T>(v[k], v[k + 1]);
        bits[k] = hn::LowerHalf(d_half, both);
        bits[k + 1] = hn::UpperHalf(d_half, both);
      }
      store_pieces(d_half, bits, reinterpret_cast<std::uint16_t*>(first), to.stride);
    } else {
      store_pieces(tag<Real>, v, first, to.stride);
    }
  });
}

// ---- Whole matrices

// Lines that lie far apart are beyond the processor's own prefetching. Of a few lines, the next
// call will want what follows each.
template <class T>
SAMEDICE_INLINE std::int64_t line_distance(std::int64_t lines, std::int64_t length,
                                           std::int64_t stride) {
  return (lines > 32 ? 32 * stride : 2 * length) * static_cast<std::int64_t>(sizeof(T));
}

template <class T, class Real>
void gather_lines(const Columns<const T> from, Real* to, std::int64_t pitch) {
  for (std::int64_t j = 0; j < from.count; ++j) {
    const T* const line = from.data + j * from.stride;
    for (std::int64_t i = 0; i < from.height; i += lanes_of<Real>) {
      prefetch(line + i, from.ahead);
      store(load(line + i, from.height - i), to + j * pitch + i);
    }
  }
}

template <class T, class Real>
void scatter_lines(const Real* from, std::int64_t pitch, const Columns<T> to, bool stream) {
  for (std::int64_t j = 0; j < to.count; ++j) {
    T* const line = to.data + j * to.stride;
    if (stream && aligned(line, 64) && to.height % 32 == 0) {
      for (std::int64_t i = 0; i < to.height; i += 2 * lanes_of<Real>) {
        const Real* const values = from + j * pitch + i;
        store_two(load(values), load(values + lanes_of<Real>), line + i, Store::streamed);
      }
      continue;
    }
    for (std::int64_t i = 0; i < to.height; i += lanes_of<Real>) {
      prefetch(line + i, to.ahead);
      store(load(from + j * pitch + i), line + i, to.height - i);
    }
  }
}

constexpr std::int64_t bounce_height = 64;

// Cuts a matrix into what the functions above can move, and returns false if they can move none:
//   straight(columns), where the buffer runs the same way;
//   transposed(columns), for its first columns;
//   bounced(columns, i, j), for up to a vector of columns from (i, j) on, to go through a small
//   buffer: those at the edge, and those so far apart that they may evict each other from the
//   cache.
template <class T, class Straight, class Transposed, class Bounced>
SAMEDICE_INLINE bool cut(T* data, const Matrix& matrix, Straight straight, Transposed transposed,
                         Bounced bounced) {
  using Real = RealFor<std::remove_const_t<T>>;
  const auto [height, width] = matrix.size;
  if (matrix.strides[1] == 1) {
    straight(Columns<T>{data, matrix.strides[0], width, height,
                        line_distance<T>(height, width, matrix.strides[0])});
    return true;
  }
  if (matrix.strides[0] != 1) return false;
  const std::int64_t stride = matrix.strides[1];
  const std::int64_t overhang = piece<Real> - height;
  std::int64_t near = static_cast<std::uint64_t>(stride) <= 1024 / sizeof(T) ? width : 0;
  // What hangs over the end of one column must be the start of a later one.
  if (overhang > 0) near = stride == height && width > overhang ? width - overhang : 0;
  near -= near % lanes_of<Real>;
  transposed(Columns<T>{data, stride, height, near, fetch_distance});
  for (std::int64_t j = near; j < width; j += lanes_of<Real>) {
    for (std::int64_t i = 0; i < height; i += bounce_height) {
      bounced(
          Columns<T>{data + i + j * stride, stride, lesser(bounce_height, height - i),
                     lesser(lanes_of<Real>, width - j), line_distance<T>(width, height, stride)},
          i, j);
    }
  }
  return true;
}

template <class T, class Real>
void gather(const void* data, const Matrix& matrix, Real* to, std::int64_t pitch) {
  if constexpr (std::is_same_v<RealFor<T>, Real>) {
    using From = Columns<const T>;
    const auto bounced = [=](const From& from, std::int64_t i, std::int64_t j) {
      alignas(64) Real bounce[lanes_of<Real> * bounce_height];
      gather_lines(from, bounce, bounce_height);
      gather_columns<Real>({bounce, bounce_height, from.height, from.count, 0}, to + i * pitch + j,
                           pitch);
    };
    if (cut(
            static_cast<const T*>(data), matrix,
            [=](const From& from) { gather_lines(from, to, pitch); },
            [=](const From& from) { gather_columns(from, to, pitch); }, bounced)) {
      return;
    }
  }
  constexpr int type = static_cast<int>(dtype_of<T>());
  kernels_for<StagingKernels<Real>, Isa::plain>().gather[type](data, matrix, to, pitch);
}

template <class T, class Real>
void scatter(const Real* from, std::int64_t pitch, void* data, const Matrix& matrix) {
  if constexpr (std::is_same_v<RealFor<T>, Real>) {
    const bool stream = matrix.stream;
    const auto bounced = [=](const Columns<T>& to, std::int64_t i, std::int64_t j) {
      alignas(64) Real bounce[lanes_of<Real> * bounce_height];
      scatter_columns<Real>(from + i * pitch + j, pitch,
                            {bounce, bounce_height, to.height, to.count, 0});
      scatter_lines(bounce, bounce_height, to, stream);
    };
    if (cut(
            static_cast<T*>(data), matrix,
            [=](const Columns<T>& to) { scatter_lines(from, pitch, to, stream); },
            [=](const Columns<T>& to) { scatter_columns(from, pitch, to); }, bounced)) {
      return;
    }
  }
  constexpr int type = static_cast<int>(dtype_of<T>());
  kernels_for<StagingKernels<Real>, Isa::plain>().scatter[type](from, pitch, data, matrix);
}

template <class Real>
constexpr StagingKernels<Real> table_of{
    {gather<float, Real>, gather<Float16, Real>, gather<BFloat16, Real>, gather<double, Real>},
    {scatter<float, Real>, scatter<Float16, Real>, scatter<BFloat16, Real>, scatter<double, Real>}};

}  // namespace
}  // namespace simd

template <>
const StagingKernels<float>& kernels_for<StagingKernels<float>, simd::isa>() {
  return simd::table_of<float>;
}

template <>
const StagingKernels<double>& kernels_for<StagingKernels<double>, simd::isa>() {
  return simd::table_of<double>;
}

}  // namespace samedice::cpu
