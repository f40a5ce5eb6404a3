// The only file of the layer that calls the CUDA runtime. It uses each thread's own stream, so
// tasks on different threads overlap.
#include <cuda_runtime.h>

#include <string>

#include "gpu.h"
#include "status.h"

namespace samedice::acl {
namespace {

void require(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or a later call would report it again
  throw Failure(ACL_ERROR_INTERNAL_ERROR,
                std::string("CUDA failed: ") + cudaGetErrorString(status));
}

// Makes the first GPU current for a while, in case the program uses others itself.
class FirstDevice {
 public:
  FirstDevice() {
    require(cudaGetDevice(&previous_));
    if (previous_ != 0) require(cudaSetDevice(0));
  }
  FirstDevice(const FirstDevice&) = delete;
  FirstDevice& operator=(const FirstDevice&) = delete;
  ~FirstDevice() {
    if (previous_ != 0) cudaSetDevice(previous_);
  }

 private:
  int previous_ = 0;
};

template <compat::MemoryKind kind>
void* allocate(std::size_t bytes) {
  const FirstDevice current;
  void* memory = nullptr;
  const cudaError_t status = kind == compat::MemoryKind::device ? cudaMalloc(&memory, bytes)
                                                                : cudaMallocHost(&memory, bytes);
  if (status != cudaErrorMemoryAllocation) {
    require(status);
    return memory;
  }
  cudaGetLastError();
  return nullptr;
}

class CudaGpu final : public Gpu {
 public:
  compat::MemorySource source(compat::MemoryKind kind) const override {
    if (kind == compat::MemoryKind::device) {
      return {allocate<compat::MemoryKind::device>, [](void* memory) { cudaFree(memory); }};
    }
    return {allocate<compat::MemoryKind::pinned>, [](void* memory) { cudaFreeHost(memory); }};
  }

  Capacity capacity() const override {
    const FirstDevice current;
    Capacity bytes{};
    require(cudaMemGetInfo(&bytes.free, &bytes.total));
    return bytes;
  }

  void copy(void* to, const void* from, std::size_t bytes) const override {
    run([&](const Cuda&) {
      require(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, cudaStreamPerThread));
    });
  }

  void fill(void* to, int value, std::size_t bytes) const override {
    run([&](const Cuda&) { require(cudaMemsetAsync(to, value, bytes, cudaStreamPerThread)); });
  }

  void run(const std::function<void(const Cuda&)>& launch) const override {
    const FirstDevice current;
    try {
      launch({.stream = cudaStreamPerThread, .device = 0});
    } catch (...) {
      cudaStreamSynchronize(cudaStreamPerThread);  // the next task may be another thread's
      throw;
    }
    require(cudaStreamSynchronize(cudaStreamPerThread));
  }
};

}  // namespace

const Gpu* built_in_gpu() {
  static const CudaGpu the_gpu;
  return &the_gpu;
}

}  // namespace samedice::acl
