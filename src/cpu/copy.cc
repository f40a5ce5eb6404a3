#include "cpu/copy.h"

#include <cstring>

#include "cpu/axes.h"
#include "cpu/parallel.h"

namespace samedice::cpu {

void copy_run(const void* from, std::int64_t from_stride, void* to, std::int64_t to_stride,
              std::int64_t count, std::int64_t bytes) {
  if (from_stride == 1 && to_stride == 1) {
    std::memcpy(to, from, count * bytes);
    return;
  }
  const auto each = [=]<class T>(T value) {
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
  };
  if (bytes == 1) return each(std::uint8_t{});
  if (bytes == 2) return each(std::uint16_t{});
  if (bytes == 4) return each(std::uint32_t{});
  each(std::uint64_t{});
}

void copy_box(const void* from, void* to, Axes<2> axes, std::int64_t bytes) {
  // The inner loop takes the destination's first long axis, or else the longest.
  axes.sort_by(1);
  int inner = axes.rank - 1;
  for (int k = inner - 1; k >= 0 && axes.axis[inner].size < 16; --k) {
    if (axes.axis[k].size > axes.axis[inner].size) inner = k;
  }
  std::rotate(&axes.axis[inner], &axes.axis[inner] + 1, axes.axis.data() + axes.rank);
  const Offsets<2> strides = axes.inner().strides;
  // Short runs far apart give the hardware's prefetcher nothing to follow.
  const std::int64_t ahead =
      axes.rank > 1 && strides[1] == 1 ? 8 * axes.axis[axes.rank - 2].strides[1] : 0;
  axes.for_each_run(0, axes.count(), [&](auto at, auto, std::int64_t length) {
    const std::uintptr_t later = reinterpret_cast<std::uintptr_t>(to) + (at[1] + ahead) * bytes;
    for (std::int64_t byte = 0; ahead != 0 && byte < length * bytes + 63; byte += 64) {
      __builtin_prefetch(
          reinterpret_cast<void*>(later + byte));  // NOLINT(performance-no-int-to-ptr)
    }
    copy_run(static_cast<const char*>(from) + at[0] * bytes, strides[0],
             static_cast<char*>(to) + at[1] * bytes, strides[1], length, bytes);
  });
}

void copy(const ConstView& input, const View& out) {
  Axes<2> all(out.shape, {&input.strides, &out.strides});
  all.sort_by(1);
  const Axes<2> axes = all.joined<0, 1>();
  const Offsets<2> strides = axes.inner().strides;
  parallel_for(axes.count(), threads_for(axes.count(), 1 << 16), Schedule::even,
               [&](int, std::int64_t begin, std::int64_t end) {
                 axes.for_each_run(begin, end - begin, [&](auto at, auto, std::int64_t length) {
                   copy_run(element(input, at[0]), strides[0], element(out, at[1]), strides[1],
                            length, size_of(out.dtype));
                 });
               });
}

}  // namespace samedice::cpu
