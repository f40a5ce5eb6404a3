// What the cuDNN layer needs from the stand-in beyond CUDA's interface. Not installed.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <optional>
#include <string>

#include "common/allocations.h"

namespace samedice::cudart {

struct Internals {
  const compat::Allocations& allocations;
  // Why the stream cannot be used, worded to follow its name.
  std::optional<std::string> (*stream_problem)(cudaStream_t stream);
  // Runs `work` now, or at each launch of the graph if the stream is being captured.
  void (*submit)(cudaStream_t stream, const std::function<void()>& work);
};

}  // namespace samedice::cudart

extern "C" const samedice::cudart::Internals* samedice_cuda_internals()
    SAMEDICE_CUDA_SYMBOL(cuda_internals);
