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
  // Mailboxes came with CUDA 12.1.
  template <class Parameters>
  bool has_clusters(void (*kernel)(Parameters)) const {
    if (CUDART_VERSION < 12010 || attribute(device_, cudaDevAttrClusterLaunch) == 0) return false;
    cudaFuncAttributes compiled{};
    require(cudaFuncGetAttributes(&compiled, kernel), "loading a kernel");
    return compiled.ptxVersion >= 90;
  }

  // Whether the grid's clusters fit. Not every device takes more than 8 blocks, nor every part of
  // a divided one as many.
  template <class Parameters>
  bool has_room(void (*kernel)(Parameters), const Grid& grid) const {
    if (grid.blocks == 0) return true;
    cudaLaunchAttribute cluster{};
    const cudaLaunchConfig_t config = configure(grid, cluster);
    int clusters = 0;
    if (allow(kernel, grid) == cudaSuccess &&
        cudaOccupancyMaxActiveClusters(&clusters, kernel, &config) == cudaSuccess) {
      return clusters > 0;
    }
    cudaGetLastError();  // or a later call would report it
    return false;
  }

  template <class Parameters>
  void launch(void (*kernel)(Parameters), const Grid& grid, const Parameters& parameters) const {
    static_assert(sizeof(Parameters) <= 4096);
    if (grid.blocks == 0) return;
    require(allow(kernel, grid), "asking for shared memory or a large cluster");
    cudaLaunchAttribute cluster{};
    const cudaLaunchConfig_t config = configure(grid, cluster);
    require(cudaLaunchKernelEx(&config, kernel, parameters), "launching a kernel");
  }

 private:
  // Always the same values, so that two threads cannot undo each other's.
  template <class Parameters>
  cudaError_t allow(void (*kernel)(Parameters), const Grid& grid) const {
    cudaError_t status = cudaSuccess;
    if (grid.shared_bytes > 48 * 1024) {
      status = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                    most_shared_bytes());
    }
    if (status != cudaSuccess || grid.cluster <= 8) return status;
    return cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1);
  }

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
