#include <cstring>

#include "cuda/back_end.h"
#include "cuda/queue.h"
#include "cuda/strided.h"

namespace samedice::cuda {
namespace {

constexpr int threads = 256;

struct Copy {
  const void* from;  // null for a fill
  std::uint64_t value;
  void* to;
  Walk<2> walk;
  std::int64_t count;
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

void launch(const ConstView& input, std::uint64_t value, const View& out, const Cuda& where) {
  const Queue queue(where);
  plan::Axes<2> axes(out.shape, {&input.strides, &out.strides});
  axes.sort_by(1);
  const Copy copy{input.data, value, out.data, Walk(axes.joined<0, 1>()), out.size()};
  const std::int64_t bytes = size_of(out.dtype);
  queue.launch(bytes == 1   ? copy_kernel<std::uint8_t>
               : bytes == 2 ? copy_kernel<std::uint16_t>
               : bytes == 4 ? copy_kernel<std::uint32_t>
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
