#include "gpu_device.h"

#include "device.h"
#include "status.h"

namespace samedice::cudnn {
namespace {

bool is_known(const void* address) {
  cudaPointerAttributes memory{};
  require(cudaPointerGetAttributes(&memory, address));
  return memory.type != cudaMemoryTypeUnregistered;
}

bool reaches_host_memory() {
  int device = 0;
  int reaches = 0;
  require(cudaGetDevice(&device));
  require(cudaDeviceGetAttribute(&reaches, cudaDevAttrPageableMemoryAccess, device));
  return reaches != 0;
}

}  // namespace

void require(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or a later call would report it again
  refuse(std::string("CUDA failed: ") + cudaGetErrorString(status),
         status == cudaErrorMemoryAllocation ? CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED
                                             : CUDNN_STATUS_EXECUTION_FAILED);
}

void require_device() {
  const CudaDevices found = cuda_devices();
  if (found.count > 0) return;
  refuse("this build of the layer needs a GPU, but " + found.why_none +
             "; samedice::cudnn is the one for a CPU",
         CUDNN_STATUS_NOT_INITIALIZED);
}

// The runtime has no safe way to ask about a destroyed stream.
void require_stream(const std::string& /*name*/, cudaStream_t /*stream*/) {}

void require_memory(const Extent& extent, cudaStream_t stream) {
  const char* first = static_cast<const char*>(extent.address) + extent.offset;
  if (is_known(first) && is_known(first + extent.bytes - 1)) return;
  // Memory that a graph allocates does not exist while the graph is captured.
  if (reaches_host_memory() || is_captured(stream)) return;
  refuse(extent.name +
         " is not wholly in memory that the GPU can reach: it is on the host, has been freed, or "
         "leaves its allocation");
}

std::uint64_t allocation_id(const void* address) { return is_known(address) ? 1 : 0; }

std::optional<Cuda> cuda_for(cudaStream_t stream) { return Cuda{.stream = stream}; }

bool is_captured(cudaStream_t stream) {
  cudaStreamCaptureStatus capture{};
  require(cudaStreamIsCapturing(stream, &capture));
  return capture != cudaStreamCaptureStatusNone;
}

void submit(cudaStream_t /*stream*/, const std::function<void()>& work) { work(); }

std::shared_ptr<void> scratch(std::size_t bytes, cudaStream_t stream) {
  void* memory = nullptr;
  require(cudaMallocAsync(&memory, bytes, stream));
  return {memory, [stream](void* used) { cudaFreeAsync(used, stream); }};
}

}  // namespace samedice::cudnn
