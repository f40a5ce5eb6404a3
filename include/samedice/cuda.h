// Running an operator on an NVIDIA GPU. This header needs no CUDA toolkit; docs/gpu.md is the
// guide.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "samedice/export.h"

namespace samedice {

// In an operator's options, says that every tensor, mask and summary is in a GPU's memory. The call
// checks its arguments, queues kernels and returns. It neither waits nor allocates, so a CUDA graph
// can capture it.
struct Cuda {
  void* stream = nullptr;  // a cudaStream_t; null is the legacy default stream
  int device = -1;         // -1 is the calling thread's current device

  // For dropout and the distributions: {seed, offset} in device memory, read when the kernel runs.
  // The seed replaces that of the options, and the offset is added to theirs.
  const std::uint64_t* random_state = nullptr;

  // For the losses, token statistics, multinomial and randperm: device memory, aligned to 16 bytes,
  // that is the call's own until its kernels finish. A function beside each gives the size.
  std::span<std::byte> workspace{};

  // If set, the losses and token statistics store here, in memory that the device can write, how
  // many targets were out of range. Such a row's results and gradient are NaN in any case.
  std::int64_t* bad_targets = nullptr;
};

// Enough for any call in cross_entropy.h or token_stats.h on so many rows and classes.
SAMEDICE_API std::int64_t cuda_workspace_bytes(std::int64_t rows, std::int64_t classes);

struct CudaDevices {
  int count = 0;
  std::string why_none;  // when count is 0: no back end in this build, no driver, or no GPU
};

// Starts the CUDA runtime, which nothing but this and a call with Cuda options does.
SAMEDICE_API CudaDevices cuda_devices();

}  // namespace samedice
