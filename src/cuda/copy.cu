#include <cstring>

#include "cuda/back_end.h"
#include "cuda/queue.h"
#include "cuda/strided.h"
#include "math/convert.h"

namespace samedice::cuda {
namespace {

constexpr int threads = 256;

struct Copy {
  const void* from;  // null for a fill
  std::uint64_t value;
  void* to;
  Walk<2> walk;
  std::int64_t count;
  DType from_type, to_type;
};

template <class Word>
SAMEDICE_KERNEL(threads, 8)
void copy_kernel(SAMEDICE_CONSTANT Copy copy) {
  const std::int64_t i = std::int64_t{block_index()} * threads + thread_index();
  if (i >= copy.count) return;
  const auto at = copy.walk.offsets(i);
  store(static_cast<Word*>(copy.to) + at.of[1],
        copy.from == nullptr ? static_cast<Word>(copy.value)
                             : load(static_cast<const Word*>(copy.from) + at.of[0]));
}

SAMEDICE_DEVICE void store_integer(void* data, DType dtype, std::int64_t offset,
                                   std::int64_t value) {
  if (dtype == DType::i64) return store(static_cast<std::int64_t*>(data) + offset, value);
  if (dtype == DType::i32 || dtype == DType::u32) {
    return store(static_cast<std::uint32_t*>(data) + offset, static_cast<std::uint32_t>(value));
  }
  visit_floating(
      dtype, [=]<class T>(T) { store(static_cast<T*>(data) + offset, math::convert<T>(value)); });
}

SAMEDICE_KERNEL(threads, 8)
void convert_kernel(SAMEDICE_CONSTANT Copy copy) {
  const std::int64_t i = std::int64_t{block_index()} * threads + thread_index();
  if (i >= copy.count) return;
  const auto at = copy.walk.offsets(i);
  const DType type = copy.from_type;
  if (type == DType::f64) {
    store_as(copy.to, copy.to_type, at.of[1], load_as<double>(copy.from, type, at.of[0]));
  } else if (is_floating(type)) {
    store_as(copy.to, copy.to_type, at.of[1], load_as<float>(copy.from, type, at.of[0]));
  } else {
    store_integer(copy.to, copy.to_type, at.of[1],
                  type == DType::u32 ? load(static_cast<const std::uint32_t*>(copy.from) + at.of[0])
                                     : load_index(copy.from, type, at.of[0]));
  }
}

void launch(const ConstView& input, std::uint64_t value, const View& out, const Cuda& where) {
  const Queue queue(where);
  plan::Axes<2> axes(out.shape, {&input.strides, &out.strides});
  axes.sort_by(1);
  const Copy copy{input.data, value,       out.data, Walk(axes.joined<0, 1>()),
                  out.size(), input.dtype, out.dtype};
  const std::int64_t bytes = size_of(out.dtype);
  queue.launch(input.dtype != out.dtype ? convert_kernel
               : bytes == 1             ? copy_kernel<std::uint8_t>
               : bytes == 2             ? copy_kernel<std::uint16_t>
               : bytes == 4             ? copy_kernel<std::uint32_t>
                                        : copy_kernel<std::uint64_t>,
               {math::ceil_div<std::int64_t>(copy.count, threads), threads}, copy);
}

}  // namespace

void copy(const ConstView& input, const View& out, const Cuda& where) {
  launch(input, 0, out, where);
}

void fill(const void* value, const View& out, const Cuda& where) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, value, size_of(out.dtype));
  launch({nullptr, out}, bits, out, where);
}

}  // namespace samedice::cuda
