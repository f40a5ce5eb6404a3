// All that the layer asks of the CUDA runtime beneath it. stand_in_device.cc answers for the
// stand-in, and gpu_device.cc for NVIDIA's.
#pragma once

#include <cudnn.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "samedice/cuda.h"

namespace samedice::cudnn {

// The bytes that an argument covers. With negative strides they start before its address.
struct Extent {
  std::string name;
  const void* address = nullptr;
  std::size_t bytes = 0;
  std::int64_t offset = 0;
};

void require_device();
void require_stream(const std::string& name, cudaStream_t stream);

// Refuses memory that has been freed, or that runs past its allocation, as far as that shows.
void require_memory(const Extent& extent, cudaStream_t stream);

// 0 if no allocation has this address now. The stand-in also tells apart those that have had it.
std::uint64_t allocation_id(const void* address);

// Absent where the work is the CPU's.
std::optional<Cuda> cuda_for(cudaStream_t stream);

// Whether a graph is taking the stream's work, and will run it without the host's knowing.
bool is_captured(cudaStream_t stream);

// The stand-in runs `work` in the stream's order, and a graph runs it at every launch. For a GPU it
// runs now, and queues kernels.
void submit(cudaStream_t stream, const std::function<void()>& work);

// Memory for such work, which may let go of it as soon as its kernels are queued.
std::shared_ptr<void> scratch(std::size_t bytes, cudaStream_t stream);

}  // namespace samedice::cudnn
