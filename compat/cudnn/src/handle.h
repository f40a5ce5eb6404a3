#pragma once

#include <cudnn.h>

namespace samedice::cudnn {

void require_handle(cudnnHandle_t handle);

// Refuses a handle whose stream has been destroyed.
cudaStream_t stream_of(cudnnHandle_t handle);

}  // namespace samedice::cudnn
