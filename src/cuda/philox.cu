#include "cuda/back_end.h"

namespace samedice::cuda {

void philox(const plan::Philox&, const Cuda&) {
  throw Error(Error::Kind::device, "philox: there is no CUDA kernel for it");
}

}  // namespace samedice::cuda
