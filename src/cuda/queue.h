// Every kernel is launched through here.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <string>

#include "cuda/device.h"
#include "samedice/error.h"

namespace samedice::cuda {

// Throws an Error of kind `device` unless the status is a success.
void require(cudaError_t status, const char* doing);

inline int attribute(const Device& device, cudaDeviceAttr which) {
  int value = 0;
  require(cudaDeviceGetAttribute(&value, which, device.index()), "asking about the device");
  return value;
}

struct Grid {
  std::int64_t blocks;  // 0 launches nothing
  int threads;
  int shared_bytes = 0;
  int cluster = 1;  // divides `blocks`
};

// A stream of one device, which is the thread's current one for as long as this lives.
class Queue {
 public:
  explicit Queue(const Cuda& where) : device_(where) {}

  int sm_count() const { return attribute(device_, cudaDevAttrMultiProcessorCount); }
  int most_shared_bytes() const {
    return attribute(device_, cudaDevAttrMaxSharedMemoryPerBlockOptin);
  }

  // The device must have them, and this kernel must have been compiled for such a device.
  template <class Parameters>
  bool has_clusters(void (*kernel)(Parameters)) const {
    if (attribute(device_, cudaDevAttrClusterLaunch) == 0) return false;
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

 private:
  cudaLaunchConfig_t configure(const Grid& grid, cudaLaunchAttribute& cluster) const {
    if (grid.blocks > INT32_MAX) {
      throw Error(Error::Kind::value, "samedice: a tensor needs " + std::to_string(grid.blocks) +
                                          " CUDA blocks; there must be fewer than 2^31");
    }
    cluster.id = cudaLaunchAttributeClusterDimension;
    cluster.val.clusterDim.x = grid.cluster;
    cluster.val.clusterDim.y = cluster.val.clusterDim.z = 1;
    cudaLaunchConfig_t config{};
    config.gridDim = dim3(static_cast<unsigned>(grid.blocks));
    config.blockDim = dim3(grid.threads);
    config.dynamicSmemBytes = grid.shared_bytes;
    config.stream = static_cast<cudaStream_t>(device_.stream());
    config.attrs = &cluster;
    config.numAttrs = grid.cluster > 1 ? 1 : 0;
    return config;
  }

  Device device_;
};

}  // namespace samedice::cuda
