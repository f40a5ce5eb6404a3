// All that the layer asks of the CUDA runtime beneath it. stand_in_device.cc answers for the
// stand-in, and no other file here knows that there is one.
#pragma once

#include <cudnn.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>

namespace samedice::cudnn {

// The bytes that an argument covers. With negative strides they start before its address.
struct Extent {
  std::string name;
  const void* address = nullptr;
  std::size_t bytes = 0;
  std::int64_t offset = 0;
};

void require_stream(const std::string& name, cudaStream_t stream);

// Refuses memory that has been freed, or that runs past its allocation.
void require_memory(const Extent& extent);

// Tells apart the allocations that have had this address. 0 if none has it now.
std::uint64_t allocation_id(const void* address);

// Runs `work` in the stream's order. A graph runs it at every launch.
void submit(cudaStream_t stream, const std::function<void()>& work);

}  // namespace samedice::cudnn
