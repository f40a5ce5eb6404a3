/* The types of samedice's stand-in for the CUDA runtime. */
#pragma once

#if defined(__CUDACC__) || defined(__NVCC__)
#error "samedice's stand-in for the CUDA runtime runs on the CPU. Use a host compiler, not nvcc."
#endif

#include <stddef.h>

#define SAMEDICE_CUDA_STAND_IN 1

/* Functions keep CUDA's names in source, and are samedice_<name> in the library. An exported
 * cudaMalloc would capture the calls that other libraries make to the real runtime. */
#define SAMEDICE_CUDA_SYMBOL(name) __asm__("samedice_" #name) __attribute__((visibility("default")))

#ifdef __cplusplus
#define SAMEDICE_CUDA_DEFAULT(value) = value
#define SAMEDICE_CUDA_ENUM(name) enum name : int /* so that any number is a value to refuse */
#else
#define SAMEDICE_CUDA_DEFAULT(value)
#define SAMEDICE_CUDA_ENUM(name) enum name
#endif

/* clang-format off */
typedef SAMEDICE_CUDA_ENUM(cudaError) {
  cudaSuccess = 0,
  cudaErrorInvalidValue = 1,
  cudaErrorMemoryAllocation = 2,
  cudaErrorInitializationError = 3,
  cudaErrorInvalidDevicePointer = 17,
  cudaErrorInvalidMemcpyDirection = 21,
  cudaErrorInsufficientDriver = 35,
  cudaErrorNoDevice = 100,
  cudaErrorInvalidDevice = 101,
  cudaErrorInvalidResourceHandle = 400,
  cudaErrorIllegalState = 401,
  cudaErrorNotReady = 600,
  cudaErrorIllegalAddress = 700,
  cudaErrorLaunchFailure = 719,
  cudaErrorNotSupported = 801,
  cudaErrorStreamCaptureUnsupported = 900,
  cudaErrorStreamCaptureMerge = 902,
  cudaErrorStreamCaptureUnmatched = 903,
  cudaErrorCapturedEvent = 907,
  cudaErrorUnknown = 999
} cudaError_t;

typedef SAMEDICE_CUDA_ENUM(cudaMemcpyKind) {
  cudaMemcpyHostToHost = 0,
  cudaMemcpyHostToDevice = 1,
  cudaMemcpyDeviceToHost = 2,
  cudaMemcpyDeviceToDevice = 3,
  cudaMemcpyDefault = 4
} cudaMemcpyKind;

typedef SAMEDICE_CUDA_ENUM(cudaStreamCaptureMode) {
  cudaStreamCaptureModeGlobal = 0,
  cudaStreamCaptureModeThreadLocal = 1,
  cudaStreamCaptureModeRelaxed = 2
} cudaStreamCaptureMode;

typedef SAMEDICE_CUDA_ENUM(cudaStreamCaptureStatus) {
  cudaStreamCaptureStatusNone = 0,
  cudaStreamCaptureStatusActive = 1,
  cudaStreamCaptureStatusInvalidated = 2
} cudaStreamCaptureStatus;
/* clang-format on */

typedef struct CUstream_st* cudaStream_t;
typedef struct CUevent_st* cudaEvent_t;
typedef struct CUgraph_st* cudaGraph_t;
typedef struct CUgraphExec_st* cudaGraphExec_t;
typedef struct CUgraphNode_st* cudaGraphNode_t;

/* The fields that programs print or branch on. */
typedef struct cudaDeviceProp {
  char name[256];
  size_t totalGlobalMem;
  int major;
  int minor;
  int multiProcessorCount;
  int managedMemory;
} cudaDeviceProp;

/* Other names for the default stream. */
#define cudaStreamLegacy ((cudaStream_t)1)
#define cudaStreamPerThread ((cudaStream_t)2)

/* Flags. Only cudaEventDisableTiming has an effect. */
#define cudaStreamDefault 0
#define cudaStreamNonBlocking 1
#define cudaEventDefault 0
#define cudaEventBlockingSync 1
#define cudaEventDisableTiming 2
#define cudaHostAllocDefault 0
#define cudaHostAllocPortable 1
#define cudaMemAttachGlobal 1
#define cudaMemAttachHost 2
