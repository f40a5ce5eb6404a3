// The GPU of a call. This header needs no CUDA toolkit.
#pragma once

#include <string_view>

#include "samedice/cuda.h"

namespace samedice::cuda {

bool is_built();
CudaDevices devices();

// Makes a GPU the thread's current one for as long as this lives, which is cheap if it already is.
// Throws an Error of kind `device` if the GPU cannot be used.
class Device {
 public:
  explicit Device(const Cuda& where);
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device();

  int index() const { return index_; }
  void* stream() const { return stream_; }

  // Names the memory at this address if kernels cannot reach it, and else is empty.
  std::string_view out_of_reach(const void* address) const;

 private:
  void* stream_ = nullptr;
  int index_ = 0;
  bool switched_ = false;
};

}  // namespace samedice::cuda
