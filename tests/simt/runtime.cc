#include <cuda_runtime.h>

#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "simt/harness.h"
#include "simt/memory.h"
#include "simt/threads.h"

namespace samedice::simt::runtime {

struct Graph {
  std::vector<Work> nodes;
};

struct Stream {
  Graph* capture = nullptr;
  bool lazy = false;
  std::vector<Work> waiting{};
};

namespace {

using Lock = std::lock_guard<std::recursive_mutex>;
std::recursive_mutex device;
int captures = 0;  // while there is one, nothing may allocate, wait or use the default stream
std::map<AnyKernel, std::map<cudaFuncAttribute, int>> allowed;
thread_local std::string last_fault;

// The current device. Like the real runtime, this starts its context if the thread has none.
int used_device() {
  int current = 0;
  cudaGetDevice(&current);
  cudaSetDevice(current);
  return current;
}

cudaError_t unless_capturing() {
  const Lock lock(device);
  return captures > 0 ? cudaErrorStreamCaptureUnsupported : cudaSuccess;
}

cudaError_t allocate_as(void** address, std::size_t bytes, bool pinned) {
  const Lock lock(device);
  if (captures > 0) return cudaErrorStreamCaptureUnsupported;
  if (!pinned && device_bytes() + bytes > settings().memory_bytes) return cudaErrorMemoryAllocation;
  *address = bytes > 0 ? allocate(bytes, pinned, used_device()) : nullptr;
  return bytes > 0 && *address == nullptr ? cudaErrorMemoryAllocation : cudaSuccess;
}

Shape shape_of(const cudaLaunchConfig_t& config) {
  return {static_cast<int>(config.gridDim.x), static_cast<int>(config.blockDim.x),
          static_cast<int>(config.dynamicSmemBytes),
          config.numAttrs > 0 ? static_cast<int>(config.attrs->val.clusterDim.x) : 1};
}

}  // namespace

cudaError_t submit(cudaStream_t stream, Work work) {
  const Lock lock(device);
  if (stream == nullptr && captures > 0) return cudaErrorStreamCaptureUnsupported;
  if (stream == nullptr || (stream->capture == nullptr && !stream->lazy)) return work();
  (stream->capture != nullptr ? stream->capture->nodes : stream->waiting)
      .push_back(std::move(work));
  return cudaSuccess;
}

const char* cudaGetErrorString(cudaError_t error) {
  switch (error) {
    case cudaSuccess:
      return "no error";
    case cudaErrorMemoryAllocation:
      return "out of memory";
    case cudaErrorInvalidConfiguration:
      return "the device cannot run a grid of this shape";
    case cudaErrorLaunchFailure:
      return last_fault.c_str();
    case cudaErrorStreamCaptureUnsupported:
      return "not allowed while a graph is captured";
    default:
      return "invalid argument";
  }
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaDriverGetVersion(int* version) { return *version = CUDART_VERSION, cudaSuccess; }
cudaError_t cudaDeviceSynchronize() { return unless_capturing(); }

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int /*device*/) {
  const Settings& now = settings();
  const int values[] = {now.sm_count, now.shared_bytes, now.clusters, now.host_memory};
  *value = values[which];
  return cudaSuccess;
}

cudaError_t cudaStreamCreate(cudaStream_t* stream) { return *stream = new Stream, cudaSuccess; }
cudaError_t cudaStreamDestroy(cudaStream_t stream) { return delete stream, cudaSuccess; }

cudaStream_t per_thread_stream() {
  thread_local Stream stream{.lazy = true};
  return &stream;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const Lock lock(device);
  if (captures > 0 || stream == nullptr) return unless_capturing();
  for (const Work& work : std::exchange(stream->waiting, {})) {
    if (const cudaError_t error = work()) return error;
  }
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  const bool active = stream != nullptr && stream->capture != nullptr;
  *status = active ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  const Lock lock(device);
  if (stream == nullptr || stream->capture != nullptr) return cudaErrorStreamCaptureUnsupported;
  stream->capture = new Graph;
  ++captures;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const Lock lock(device);
  if (stream == nullptr || stream->capture == nullptr) return cudaErrorInvalidValue;
  *graph = std::exchange(stream->capture, nullptr);
  --captures;
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  return *executable = new Graph(*graph), cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  for (const Work& node : executable->nodes) {
    if (const cudaError_t error = submit(stream, node)) return error;
  }
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  return cudaGraphDestroy(executable);
}
cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return delete graph, cudaSuccess; }

cudaError_t cudaMalloc(void** address, std::size_t bytes) {
  return allocate_as(address, bytes, false);
}
cudaError_t cudaMallocHost(void** address, std::size_t bytes) {
  return allocate_as(address, bytes, true);
}

cudaError_t cudaMallocAsync(void** address, std::size_t bytes, cudaStream_t /*stream*/) {
  const Lock lock(device);
  *address = allocate(bytes, false, used_device());
  return *address != nullptr ? cudaSuccess : cudaErrorMemoryAllocation;
}

// The memory lasts as long as this piece of work, which a graph keeps.
cudaError_t cudaFreeAsync(void* address, cudaStream_t stream) {
  const std::shared_ptr<void> memory(address, [](void* used) {
    const Lock lock(device);
    release(used);
  });
  return submit(stream, [memory] { return cudaSuccess; });
}

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  const Lock lock(device);
  *total = settings().memory_bytes;
  *free = *total - std::min(*total, device_bytes());
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* address) { return cudaFree(address); }

cudaError_t cudaFree(void* address) {
  const Lock lock(device);
  if (captures > 0) return cudaErrorStreamCaptureUnsupported;
  return address == nullptr || release(address) ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* found, const void* address) {
  const Lock lock(device);
  const Memory memory = memory_at(address);
  found->type = memory == Memory::device   ? cudaMemoryTypeDevice
                : memory == Memory::pinned ? cudaMemoryTypeHost
                                           : cudaMemoryTypeUnregistered;
  found->device = device_at(address);
  const bool mapped = used_device() == found->device || settings().peer_access;
  found->devicePointer = memory != Memory::unknown && mapped ? address : nullptr;
  return cudaSuccess;
}

cudaError_t cudaMemcpy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind) {
  return cudaMemcpyAsync(to, from, bytes, kind, nullptr);
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
  return submit(stream, [=] {
    if (bytes == 0) return cudaSuccess;
    void* const destination = on_host(to, bytes);
    const void* const source = on_host(from, bytes);
    if (destination == nullptr || source == nullptr) return cudaErrorInvalidValue;
    std::memmove(destination, source, bytes);
    return cudaSuccess;
  });
}

cudaError_t cudaMemsetAsync(void* to, int value, std::size_t bytes, cudaStream_t stream) {
  return submit(stream, [=] {
    if (bytes == 0) return cudaSuccess;
    void* const destination = on_host(to, bytes);
    if (destination == nullptr) return cudaErrorInvalidValue;
    std::memset(destination, value, bytes);
    return cudaSuccess;
  });
}

cudaError_t allow(AnyKernel kernel, cudaFuncAttribute which, int value) {
  const Lock lock(device);
  if (value > settings().shared_bytes) return cudaErrorInvalidValue;
  allowed[kernel][which] = value;
  return cudaSuccess;
}

bool can_launch(const cudaLaunchConfig_t& config, AnyKernel kernel) {
  const Lock lock(device);
  const Shape shape = shape_of(config);
  const int shared_limit =
      std::max(allowed[kernel][cudaFuncAttributeMaxDynamicSharedMemorySize], 48 * 1024);
  const int cluster_limit =
      allowed[kernel][cudaFuncAttributeNonPortableClusterSizeAllowed] != 0 ? 16 : 8;
  return shape.blocks >= 1 && shape.threads >= 32 && shape.threads <= 1024 &&
         shape.threads % 32 == 0 &&
         shape.shared_bytes <= std::min(shared_limit, settings().shared_bytes) &&
         shape.cluster <=
             (settings().clusters ? std::min(cluster_limit, settings().largest_cluster) : 1) &&
         shape.blocks % shape.cluster == 0;
}

cudaError_t launch(const cudaLaunchConfig_t& config, AnyKernel kernel, std::function<void()> body) {
  const Lock lock(device);
  const Shape shape = shape_of(config);
  used_device();
  if (!can_launch(config, kernel)) return cudaErrorInvalidConfiguration;
  return submit(config.stream, [shape, body = std::move(body)] {
    last_fault = run_grid(shape, body);
    return last_fault.empty() ? cudaSuccess : cudaErrorLaunchFailure;
  });
}

}  // namespace samedice::simt::runtime
