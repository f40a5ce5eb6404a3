// For tests that use the CUDA runtime, be it the real one or the harness's.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <stdexcept>

namespace samedice::test {

inline void must(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

struct FreeOnDevice {
  void operator()(std::byte* memory) const { cudaFree(memory); }
};
using DeviceMemory = std::unique_ptr<std::byte, FreeOnDevice>;

inline DeviceMemory device_memory(std::int64_t bytes) {
  void* memory = nullptr;
  must(cudaMalloc(&memory, bytes));
  return DeviceMemory(static_cast<std::byte*>(memory));
}

// Runs call(stream) while a graph is captured, which fails if it waits, allocates or strays from
// that stream. launch() then does its work.
class Captured {
 public:
  template <class Call>
  explicit Captured(const Call& call) {
    must(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeGlobal));
    try {
      call(stream());
    } catch (...) {
      if (cudaStreamEndCapture(stream(), &graph_) == cudaSuccess) cudaGraphDestroy(graph_);
      throw;
    }
    must(cudaStreamEndCapture(stream(), &graph_));
    must(cudaGraphInstantiate(&executable_, graph_, 0));
  }
  Captured(const Captured&) = delete;
  Captured& operator=(const Captured&) = delete;
  ~Captured() {
    cudaGraphExecDestroy(executable_);
    cudaGraphDestroy(graph_);
  }

  void launch() const {
    must(cudaGraphLaunch(executable_, stream()));
    must(cudaStreamSynchronize(stream()));
  }

  static cudaStream_t stream() {
    static cudaStream_t shared = nullptr;
    if (shared == nullptr) must(cudaStreamCreate(&shared));
    return shared;
  }

 private:
  cudaGraph_t graph_ = nullptr;
  cudaGraphExec_t executable_ = nullptr;
};

}  // namespace samedice::test
