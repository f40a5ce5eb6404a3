// The NVIDIA GPU that SAMEDICE_ACL_DEVICE=cuda puts behind the device. Streams remain the host's
// queues: a task starts its work on the GPU and waits for it, so order, events and deferred
// failures are the same code as on the CPU.
#pragma once

#include <cstddef>
#include <functional>

#include "common/allocations.h"
#include "samedice/cuda.h"

namespace samedice::acl {

// Each call returns when its work is done, and throws if that failed.
class Gpu {
 public:
  struct Capacity {
    std::size_t free, total;
  };

  virtual compat::MemorySource source(compat::MemoryKind kind) const = 0;
  virtual Capacity capacity() const = 0;
  virtual void copy(void* to, const void* from, std::size_t bytes) const = 0;
  virtual void fill(void* to, int value, std::size_t bytes) const = 0;
  virtual void run(const std::function<void(const Cuda&)>& launch) const = 0;

 protected:
  ~Gpu() = default;
};

// Null on the CPU. Throws if the variable has an unknown value, or its GPU cannot be had.
const Gpu* gpu();

// Null in a build without nvcc.
const Gpu* built_in_gpu();

}  // namespace samedice::acl
