#include "cuda/back_end.h"

namespace samedice::cuda {

void random(const plan::Random&, const Cuda&) {
  throw Error(Error::Kind::device, "random: there is no CUDA kernel for it");
}

}  // namespace samedice::cuda
