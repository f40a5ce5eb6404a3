// Every kernel is launched through here.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "samedice/cuda.h"
#include "samedice/error.h"

namespace samedice::cuda {

struct Grid {
  std::int64_t blocks;  // 0 launches nothing
  int threads;
  int shared_bytes = 0;
  int cluster = 1;  // divides `blocks`
};

inline constexpr std::int64_t max_blocks = 0x7FFFFFFF;

// A stream of one device, which is the thread's current one for as long as this lives.
class Queue {
 public:
  explicit Queue(const Cuda& where);
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  ~Queue();

  int sm_count() const { return attribute(cudaDevAttrMultiProcessorCount); }
  int most_shared_bytes() const { return attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin); }

  // The device must have them, and this kernel must have been compiled for such a device.
  template <class Parameters>
  bool has_clusters(void (*kernel)(Parameters)) const {
    if (attribute(cudaDevAttrClusterLaunch) == 0) return false;
    cudaFuncAttributes compiled{};
    require(cudaFuncGetAttributes(&compiled, kernel), "loading a kernel");
    return compiled.ptxVersion >= 90;
  }

  template <class Parameters>
  void launch(void (*kernel)(Parameters), const Grid& grid, const Parameters& parameters) const {
    static_assert(sizeof(Parameters) <= 4096);
    if (grid.blocks == 0) return;
    if (grid.shared_bytes > 48 * 1024) {
      // Always the same value, so that two threads cannot undo each other's.
      require(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                   most_shared_bytes()),
              "asking for shared memory");
    }
    cudaLaunchAttribute cluster{};
    const cudaLaunchConfig_t config = configure(grid, cluster);
    require(cudaLaunchKernelEx(&config, kernel, parameters), "launching a kernel");
  }

  // Whether kernels can reach this address.
  bool reaches(const void* address) const;

 private:
  static void require(cudaError_t status, const char* doing);
  int attribute(cudaDeviceAttr which) const;
  cudaLaunchConfig_t configure(const Grid& grid, cudaLaunchAttribute& cluster) const;

  cudaStream_t stream_;
  int device_;
  int previous_ = 0;
};

}  // namespace samedice::cuda
