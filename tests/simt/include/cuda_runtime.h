// The part of the CUDA runtime that the library and its tests use, on the simulated GPU. Work is
// done when it is queued, or at each launch of the graph that captured it. A kernel's fault is its
// launch's error.
#pragma once

#include <cstddef>
#include <functional>

#include "samedice/export.h"

#define CUDART_VERSION 13000

namespace samedice::simt::runtime {

enum cudaError_t {
  cudaSuccess,
  cudaErrorInvalidValue,
  cudaErrorMemoryAllocation,
  cudaErrorInsufficientDriver,
  cudaErrorInvalidDevice,
  cudaErrorInvalidConfiguration,
  cudaErrorLaunchFailure,
  cudaErrorStreamCaptureUnsupported,
};
SAMEDICE_API const char* cudaGetErrorString(cudaError_t error);
SAMEDICE_API cudaError_t cudaGetLastError();

// ---- Devices

enum cudaDeviceAttr {
  cudaDevAttrMultiProcessorCount,
  cudaDevAttrMaxSharedMemoryPerBlockOptin,
  cudaDevAttrClusterLaunch,
  cudaDevAttrPageableMemoryAccess,
};
SAMEDICE_API cudaError_t cudaDriverGetVersion(int* version);
SAMEDICE_API cudaError_t cudaGetDeviceCount(int* count);
SAMEDICE_API cudaError_t cudaGetDevice(int* device);
SAMEDICE_API cudaError_t cudaSetDevice(int device);
SAMEDICE_API cudaError_t cudaInitDevice(int device, unsigned device_flags, unsigned flags);
SAMEDICE_API cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function,
                                                          unsigned version,
                                                          unsigned long long flags);
SAMEDICE_API cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int device);
SAMEDICE_API cudaError_t cudaDeviceSynchronize();

// ---- Streams and graphs

using cudaStream_t = struct Stream*;
using cudaGraph_t = struct Graph*;
using cudaGraphExec_t = Graph*;
enum cudaStreamCaptureStatus { cudaStreamCaptureStatusNone, cudaStreamCaptureStatusActive };
enum cudaStreamCaptureMode { cudaStreamCaptureModeGlobal };

// Unlike the others it does no work until it is synchronised, so that a missing wait shows.
SAMEDICE_API cudaStream_t per_thread_stream();
#define cudaStreamPerThread per_thread_stream()

// Not CUDA's: work for a stream, which is how the stand-in for cuBLAS multiplies.
using Work = std::function<cudaError_t()>;
SAMEDICE_API cudaError_t submit(cudaStream_t stream, Work work);

SAMEDICE_API cudaError_t cudaStreamCreate(cudaStream_t* stream);
SAMEDICE_API cudaError_t cudaStreamDestroy(cudaStream_t stream);
SAMEDICE_API cudaError_t cudaStreamSynchronize(cudaStream_t stream);
SAMEDICE_API cudaError_t cudaStreamIsCapturing(cudaStream_t stream,
                                               cudaStreamCaptureStatus* status);
SAMEDICE_API cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode);
SAMEDICE_API cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph);
SAMEDICE_API cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph,
                                              unsigned long long flags);
SAMEDICE_API cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream);
SAMEDICE_API cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable);
SAMEDICE_API cudaError_t cudaGraphDestroy(cudaGraph_t graph);

// ---- Memory

enum cudaMemcpyKind {
  cudaMemcpyHostToHost,
  cudaMemcpyHostToDevice,
  cudaMemcpyDeviceToHost,
  cudaMemcpyDeviceToDevice,
  cudaMemcpyDefault,
};
enum cudaMemoryType { cudaMemoryTypeUnregistered, cudaMemoryTypeHost, cudaMemoryTypeDevice };
struct cudaPointerAttributes {
  cudaMemoryType type;
  int device;
  const void* devicePointer;
};

SAMEDICE_API cudaError_t cudaMalloc(void** address, std::size_t bytes);
template <class T>
cudaError_t cudaMalloc(T** address, std::size_t bytes) {
  return cudaMalloc(reinterpret_cast<void**>(address), bytes);
}
SAMEDICE_API cudaError_t cudaMallocAsync(void** address, std::size_t bytes, cudaStream_t stream);
SAMEDICE_API cudaError_t cudaFreeAsync(void* address, cudaStream_t stream);
SAMEDICE_API cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total);
SAMEDICE_API cudaError_t cudaMallocHost(void** address, std::size_t bytes);
SAMEDICE_API cudaError_t cudaFree(void* address);
SAMEDICE_API cudaError_t cudaFreeHost(void* address);
SAMEDICE_API cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* found,
                                                  const void* address);
SAMEDICE_API cudaError_t cudaMemcpy(void* to, const void* from, std::size_t bytes,
                                    cudaMemcpyKind kind);
SAMEDICE_API cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes,
                                         cudaMemcpyKind kind, cudaStream_t stream);
SAMEDICE_API cudaError_t cudaMemsetAsync(void* to, int value, std::size_t bytes,
                                         cudaStream_t stream);

// ---- Kernels

struct dim3 {
  dim3(unsigned count = 1) : x(count) {}
  unsigned x, y = 1, z = 1;
};
enum cudaLaunchAttributeID { cudaLaunchAttributeClusterDimension };
struct cudaLaunchAttribute {
  cudaLaunchAttributeID id;
  struct {
    dim3 clusterDim;
  } val;
};
struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  std::size_t dynamicSmemBytes;
  cudaStream_t stream;
  cudaLaunchAttribute* attrs;
  unsigned numAttrs;
};
struct cudaFuncAttributes {
  int ptxVersion;
};
enum cudaFuncAttribute {
  cudaFuncAttributeMaxDynamicSharedMemorySize,
  cudaFuncAttributeNonPortableClusterSizeAllowed,
};

using AnyKernel = void (*)();
SAMEDICE_API cudaError_t allow(AnyKernel kernel, cudaFuncAttribute which, int value);
SAMEDICE_API bool can_launch(const cudaLaunchConfig_t& config, AnyKernel kernel);
SAMEDICE_API cudaError_t launch(const cudaLaunchConfig_t& config, AnyKernel kernel,
                                std::function<void()> body);

template <class Parameters>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* found, void (* /*kernel*/)(Parameters)) {
  found->ptxVersion = 90;
  return cudaSuccess;
}

template <class Parameters>
cudaError_t cudaFuncSetAttribute(void (*kernel)(Parameters), cudaFuncAttribute which, int value) {
  return allow(reinterpret_cast<AnyKernel>(kernel), which, value);
}

template <class Parameters>
cudaError_t cudaOccupancyMaxActiveClusters(int* clusters, void (*kernel)(Parameters),
                                           const cudaLaunchConfig_t* config) {
  *clusters = can_launch(*config, reinterpret_cast<AnyKernel>(kernel)) ? 1 : 0;
  return cudaSuccess;
}

template <class Parameters>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters),
                               const Parameters& parameters) {
  return launch(*config, reinterpret_cast<AnyKernel>(kernel), [=] { kernel(parameters); });
}

}  // namespace samedice::simt::runtime

// In a namespace, these cannot capture the calls of a real runtime in the same process.
using namespace samedice::simt::runtime;
