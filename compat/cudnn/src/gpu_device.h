#pragma once

#include <cuda_runtime.h>

namespace samedice::cudnn {

// Refuses the call if one of the CUDA runtime's has failed.
void require(cudaError_t status);

}  // namespace samedice::cudnn
