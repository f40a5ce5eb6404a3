#include "cuda/back_end.h"

namespace samedice::cuda {

void dropout(const plan::Dropout&, const Cuda&) {
  throw Error(Error::Kind::device, "dropout: there is no CUDA kernel for it");
}

}  // namespace samedice::cuda
