#include "cpu/copy.h"

#include <cstring>
#include <utility>

#include "cpu/axes.h"
#include "cpu/parallel.h"
#include "cpu/vectorized.h"
#include "math/convert.h"
#include "plan/conversions.h"

namespace samedice::cpu {
namespace {

// Calls visit(T{}) for the unsigned type of this size.
template <class Visit>
void visit_size(std::int64_t bytes, Visit visit) {
  if (bytes == 1) return visit(std::uint8_t{});
  if (bytes == 2) return visit(std::uint16_t{});
  if (bytes == 4) return visit(std::uint32_t{});
  visit(std::uint64_t{});
}

// Short runs far apart give the hardware's prefetcher nothing to follow.
void fetch_run(const void* tensor, std::int64_t first_byte, std::int64_t bytes) {
  const std::uintptr_t first = reinterpret_cast<std::uintptr_t>(tensor) + first_byte;
  for (std::int64_t byte = 0; byte < bytes + 63; byte += 64) {
    __builtin_prefetch(reinterpret_cast<void*>(first + byte));  // NOLINT(performance-no-int-to-ptr)
  }
}

// Transposes a square whose lines have 16 bytes, which every CPU's vectors hold.
template <class T, std::size_t... lane>
SAMEDICE_INLINE void transpose_square(const T* from, std::int64_t from_stride, T* to,
                                      std::int64_t to_stride,
                                      std::index_sequence<lane...> /*lanes*/) {
  typedef T Line
      __attribute__((vector_size(16)));  // NOLINT(modernize-use-using): GCC would drop it
  constexpr std::size_t n = sizeof...(lane);
  Line lines[n];
  (std::memcpy(&lines[lane], from + static_cast<std::int64_t>(lane) * from_stride, 16), ...);
  const auto zip = [&](std::size_t k) -> Line {
    const Line a = lines[k / 2], b = lines[k / 2 + n / 2];
    return k % 2 == 0 ? Line{(lane % 2 == 0 ? a : b)[lane / 2]...}
                      : Line{(lane % 2 == 0 ? a : b)[lane / 2 + n / 2]...};
  };
#pragma GCC unroll 4
  for (std::size_t step = 1; step < n; step *= 2) {
    const Line zipped[] = {zip(lane)...};
    ((lines[lane] = zipped[lane]), ...);
  }
  (std::memcpy(to + static_cast<std::int64_t>(lane) * to_stride, &lines[lane], 16), ...);
}

// The source is contiguous `down` and the destination `along`. Both are at least a square long,
// and the last squares overlap their neighbours.
template <class T>
void transpose(const T* from, T* to, const Axes<2>::Axis& down, const Axes<2>::Axis& along) {
  constexpr std::int64_t n = 16 / sizeof(T), size = sizeof(T);
  const std::int64_t from_stride = along.strides[0], to_stride = down.strides[1];
  const std::int64_t height = down.size, width = along.size;
  for (std::int64_t row = 0; row < height; row += n) {
    const std::int64_t i = std::min(row, height - n);
    for (std::int64_t k = 0; k < n; ++k)
      fetch_run(to, (i + k + 8) * to_stride * size, width * size);
    for (std::int64_t column = 0; column < width; column += n) {
      const std::int64_t j = std::min(column, width - n);
      transpose_square(from + j * from_stride + i, from_stride, to + i * to_stride + j, to_stride,
                       std::make_index_sequence<n>());
    }
  }
}

// Does what copy_box does if the sorted axes hold matrices to transpose, and else returns false.
bool copy_by_squares(const void* from, void* to, Axes<2> axes, std::int64_t bytes) {
  const auto along = axes.inner();
  auto* const last = axes.axis.data() + axes.rank - 1;
  auto* const found =
      std::find_if(axes.axis.data(), last, [](auto& a) { return a.strides[0] == 1; });
  if (found == last || along.strides[1] != 1 || std::min(found->size, along.size) * bytes < 16) {
    return false;
  }
  const auto down = *found;
  *found = *last = {1, {}};
  visit_size(bytes, [&]<class T>(T) {
    axes.for_each_run(0, axes.count(), [&](auto at, auto, auto) {
      transpose(static_cast<const T*>(from) + at[0], static_cast<T*>(to) + at[1], down, along);
    });
  });
  return true;
}

template <class From, class To>
void convert_run(const void* from, std::int64_t from_stride, void* to, std::int64_t to_stride,
                 std::int64_t count) {
  const auto* const source = static_cast<const From*>(from);
  auto* const target = static_cast<To*>(to);
  // Wider vectors gain where a 16-bit type makes arithmetic the limit.
  if constexpr (!std::is_integral_v<From> && sizeof(From) + sizeof(To) <= 6) {
    if (from_stride == 1 && to_stride == 1) {
      return vectorized(count, [=] {
        for (std::int64_t i = 0; i < count; ++i) target[i] = math::convert<To>(source[i]);
      });
    }
  }
  for (std::int64_t i = 0; i < count; ++i) {
    target[i * to_stride] = math::convert<To>(source[i * from_stride]);
  }
}

}  // namespace

void copy_run(const void* from, std::int64_t from_stride, void* to, std::int64_t to_stride,
              std::int64_t count, std::int64_t bytes) {
  if (from_stride == 1 && to_stride == 1) {
    std::memcpy(to, from, count * bytes);
    return;
  }
  visit_size(bytes, [=]<class T>(T value) {
    constexpr std::int64_t size = sizeof value;
    const auto* source = static_cast<const char*>(from);
    auto* target = static_cast<char*>(to);
    if (from_stride == 0 && to_stride == 1 && count > 0) {
      std::memcpy(&value, source, size);
      for (std::int64_t i = 0; i < count; ++i) std::memcpy(target + i * size, &value, size);
      return;
    }
#pragma GCC unroll 4
    for (std::int64_t i = 0; i < count; ++i) {
      std::memcpy(target + i * to_stride * size, source + i * from_stride * size, size);
    }
  });
}

void copy_box(const void* from, void* to, Axes<2> axes, std::int64_t bytes) {
  axes.sort_by(1);
  if (copy_by_squares(from, to, axes, bytes)) return;
  // The inner loop takes the destination's first long axis, or else the longest.
  int inner = axes.rank - 1;
  for (int k = inner - 1; k >= 0 && axes.axis[inner].size < 16; --k) {
    if (axes.axis[k].size > axes.axis[inner].size) inner = k;
  }
  std::rotate(&axes.axis[inner], &axes.axis[inner] + 1, axes.axis.data() + axes.rank);
  const Offsets<2> strides = axes.inner().strides;
  const std::int64_t ahead =
      axes.rank > 1 && strides[1] == 1 ? 8 * axes.axis[axes.rank - 2].strides[1] : 0;
  axes.for_each_run(0, axes.count(), [&](auto at, auto, std::int64_t length) {
    if (ahead != 0) fetch_run(to, (at[1] + ahead) * bytes, length * bytes);
    copy_run(static_cast<const char*>(from) + at[0] * bytes, strides[0],
             static_cast<char*>(to) + at[1] * bytes, strides[1], length, bytes);
  });
}

void copy(const ConstView& input, const View& out) {
  Axes<2> all(out.shape, {&input.strides, &out.strides});
  all.sort_by(1);
  const Axes<2> axes = all.joined<0, 1>();
  const Offsets<2> strides = axes.inner().strides;
  decltype(&convert_run<float, double>) convert = nullptr;
  plan::visit_conversion(input.dtype, out.dtype, [&]<class From, class To>(From, To) {
    active_isa();  // may throw, which a thread must not
    convert = convert_run<From, To>;
  });
  parallel_for(axes.count(), threads_for(axes.count(), 1 << 16), Schedule::even,
               [&](int, std::int64_t begin, std::int64_t end) {
                 axes.for_each_run(begin, end - begin, [&](auto at, auto, std::int64_t length) {
                   const void* const from = element(input, at[0]);
                   void* const to = element(out, at[1]);
                   if (convert != nullptr) return convert(from, strides[0], to, strides[1], length);
                   copy_run(from, strides[0], to, strides[1], length, size_of(out.dtype));
                 });
               });
}

}  // namespace samedice::cpu
