#include "cpu/cross_entropy.h"

namespace samedice::cpu {

template <>
const CrossEntropyKernels& kernels_for<CrossEntropyKernels, Isa::plain>() {
  static constexpr CrossEntropyKernels none{};
  return none;
}

}  // namespace samedice::cpu
