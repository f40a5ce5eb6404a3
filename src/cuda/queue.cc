#include "cuda/queue.h"

#include <string>

#include "cuda/back_end.h"

namespace samedice::cuda {
namespace {

std::string explain(cudaError_t status) {
  cudaGetLastError();  // or a later call would report it again
  if (status != cudaErrorInsufficientDriver) return cudaGetErrorString(status);
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0) return "this machine has no NVIDIA driver";
  return "the NVIDIA driver serves CUDA " + std::to_string(driver / 1000) +
         ", and samedice was built with CUDA " + std::to_string(CUDART_VERSION / 1000);
}

}  // namespace

bool is_built() { return true; }

CudaDevices devices() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status != cudaSuccess) return {0, explain(status)};
  return {count, count == 0 ? "this machine has no NVIDIA GPU" : ""};
}

bool reaches(const void* address, const Cuda& where) { return Queue(where).reaches(address); }

Queue::Queue(const Cuda& where)
    : stream_(static_cast<cudaStream_t>(where.stream)), device_(where.device) {
  const CudaDevices found = devices();
  if (found.count == 0)
    throw Error(Error::Kind::device, "samedice: cuda is set, but " + found.why_none);
  if (device_ < -1 || device_ >= found.count) {
    throw Error(Error::Kind::value, "samedice: cuda.device is " + std::to_string(device_) +
                                        "; it must be in [0, " + std::to_string(found.count) +
                                        "), or -1 for the current one");
  }
  require(cudaGetDevice(&previous_), "finding the current device");
  if (device_ == -1) device_ = previous_;
  if (device_ != previous_) require(cudaSetDevice(device_), "choosing the device");
}

Queue::~Queue() {
  if (device_ != previous_) cudaSetDevice(previous_);
}

void Queue::require(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  throw Error(Error::Kind::device,
              std::string("samedice: CUDA failed while ") + doing + ": " + explain(status));
}

int Queue::attribute(cudaDeviceAttr which) const {
  int value = 0;
  require(cudaDeviceGetAttribute(&value, which, device_), "asking about the device");
  return value;
}

bool Queue::reaches(const void* address) const {
  cudaPointerAttributes memory{};
  require(cudaPointerGetAttributes(&memory, address), "asking about an address");
  if (memory.type != cudaMemoryTypeUnregistered) return true;
  if (attribute(cudaDevAttrPageableMemoryAccess) != 0) return true;
  // Memory that a graph allocates does not exist while the graph is captured.
  cudaStreamCaptureStatus capture{};
  require(cudaStreamIsCapturing(stream_, &capture), "asking about the stream");
  return capture != cudaStreamCaptureStatusNone;
}

cudaLaunchConfig_t Queue::configure(const Grid& grid, cudaLaunchAttribute& cluster) const {
  if (grid.blocks > max_blocks) {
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
  config.stream = stream_;
  config.attrs = &cluster;
  config.numAttrs = grid.cluster > 1 ? 1 : 0;
  return config;
}

}  // namespace samedice::cuda
