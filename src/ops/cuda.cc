#include "samedice/cuda.h"

#include "cuda/back_end.h"

namespace samedice {

std::int64_t cuda_workspace_bytes(std::int64_t rows, std::int64_t classes) {
  return 65536 + rows * (16 + 56 * (classes / 2048 + 2));
}

CudaDevices cuda_devices() { return cuda::devices(); }

}  // namespace samedice
