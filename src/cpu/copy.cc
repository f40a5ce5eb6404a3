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
  const auto each = [&](auto sample) {
    constexpr std::int64_t size = sizeof sample;
    for (std::int64_t i = 0; i < count; ++i) {
      std::memcpy(static_cast<char*>(to) + i * to_stride * size,
                  static_cast<const char*>(from) + i * from_stride * size, size);
    }
  };
  if (bytes == 1) return each(std::uint8_t{});
  if (bytes == 2) return each(std::uint16_t{});
  if (bytes == 4) return each(std::uint32_t{});
  each(std::uint64_t{});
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
