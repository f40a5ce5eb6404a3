#include "cpu/philox.h"

#include <cstring>

namespace samedice::cpu {
namespace {

template <bool floats>
void fill(const PhiloxSequence& sequence, std::int64_t blocks, void* out, bool /*stream*/) {
  for (std::int64_t i = 0; i < blocks; ++i) {
    math::Block block = math::philox(sequence.key, sequence.first.plus(i), sequence.rounds);
    if constexpr (floats) {
      for (std::uint32_t& word : block.w) {
        word = math::bit_cast<std::uint32_t>(math::unit_float(word));
      }
    }
    std::memcpy(static_cast<math::Block*>(out) + i, &block, sizeof block);
  }
}

}  // namespace

template <>
const PhiloxKernels& kernels_for<PhiloxKernels, Isa::plain>() {
  static constexpr PhiloxKernels table{fill<false>, fill<true>};
  return table;
}

}  // namespace samedice::cpu
