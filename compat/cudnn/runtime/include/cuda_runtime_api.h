/* A stand-in for the CUDA runtime calls that programs make around cuDNN. It runs on the CPU. */
#pragma once

#include "driver_types.h"
#include "library_types.h"

#define CUDART_VERSION 13000

#ifdef __cplusplus
extern "C" {
#endif

/* Errors. The cause of each also goes to stderr, unless SAMEDICE_QUIET is 1. */
const char* cudaGetErrorName(cudaError_t error) SAMEDICE_CUDA_SYMBOL(cudaGetErrorName);
const char* cudaGetErrorString(cudaError_t error) SAMEDICE_CUDA_SYMBOL(cudaGetErrorString);
cudaError_t cudaGetLastError(void) SAMEDICE_CUDA_SYMBOL(cudaGetLastError);
cudaError_t cudaPeekAtLastError(void) SAMEDICE_CUDA_SYMBOL(cudaPeekAtLastError);

/* The one device, number 0. */
cudaError_t cudaGetDeviceCount(int* count) SAMEDICE_CUDA_SYMBOL(cudaGetDeviceCount);
cudaError_t cudaGetDevice(int* device) SAMEDICE_CUDA_SYMBOL(cudaGetDevice);
cudaError_t cudaSetDevice(int device) SAMEDICE_CUDA_SYMBOL(cudaSetDevice);
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* prop, int device)
    SAMEDICE_CUDA_SYMBOL(cudaGetDeviceProperties);
cudaError_t cudaDeviceSynchronize(void) SAMEDICE_CUDA_SYMBOL(cudaDeviceSynchronize);
cudaError_t cudaDeviceReset(void) SAMEDICE_CUDA_SYMBOL(cudaDeviceReset);
cudaError_t cudaRuntimeGetVersion(int* version) SAMEDICE_CUDA_SYMBOL(cudaRuntimeGetVersion);
cudaError_t cudaDriverGetVersion(int* version) SAMEDICE_CUDA_SYMBOL(cudaDriverGetVersion);

/* Memory. The host can read all of it. */
cudaError_t cudaMalloc(void** ptr, size_t size) SAMEDICE_CUDA_SYMBOL(cudaMalloc);
cudaError_t cudaMallocManaged(void** ptr, size_t size,
                              unsigned int flags SAMEDICE_CUDA_DEFAULT(cudaMemAttachGlobal))
    SAMEDICE_CUDA_SYMBOL(cudaMallocManaged);
cudaError_t cudaMallocAsync(void** ptr, size_t size, cudaStream_t stream)
    SAMEDICE_CUDA_SYMBOL(cudaMallocAsync);
cudaError_t cudaMallocHost(void** ptr, size_t size) SAMEDICE_CUDA_SYMBOL(cudaMallocHost);
cudaError_t cudaHostAlloc(void** ptr, size_t size, unsigned int flags)
    SAMEDICE_CUDA_SYMBOL(cudaHostAlloc);
cudaError_t cudaFree(void* ptr) SAMEDICE_CUDA_SYMBOL(cudaFree);
cudaError_t cudaFreeAsync(void* ptr, cudaStream_t stream) SAMEDICE_CUDA_SYMBOL(cudaFreeAsync);
cudaError_t cudaFreeHost(void* ptr) SAMEDICE_CUDA_SYMBOL(cudaFreeHost);
cudaError_t cudaMemGetInfo(size_t* available, size_t* total) SAMEDICE_CUDA_SYMBOL(cudaMemGetInfo);
cudaError_t cudaMemcpy(void* dst, const void* src, size_t count, cudaMemcpyKind kind)
    SAMEDICE_CUDA_SYMBOL(cudaMemcpy);
cudaError_t cudaMemcpyAsync(void* dst, const void* src, size_t count, cudaMemcpyKind kind,
                            cudaStream_t stream SAMEDICE_CUDA_DEFAULT(NULL))
    SAMEDICE_CUDA_SYMBOL(cudaMemcpyAsync);
cudaError_t cudaMemset(void* dst, int value, size_t count) SAMEDICE_CUDA_SYMBOL(cudaMemset);
cudaError_t cudaMemsetAsync(void* dst, int value, size_t count,
                            cudaStream_t stream SAMEDICE_CUDA_DEFAULT(NULL))
    SAMEDICE_CUDA_SYMBOL(cudaMemsetAsync);

/* Streams and events. Work is finished when the call that submits it returns. */
cudaError_t cudaStreamCreate(cudaStream_t* stream) SAMEDICE_CUDA_SYMBOL(cudaStreamCreate);
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned int flags)
    SAMEDICE_CUDA_SYMBOL(cudaStreamCreateWithFlags);
cudaError_t cudaStreamDestroy(cudaStream_t stream) SAMEDICE_CUDA_SYMBOL(cudaStreamDestroy);
cudaError_t cudaStreamSynchronize(cudaStream_t stream) SAMEDICE_CUDA_SYMBOL(cudaStreamSynchronize);
cudaError_t cudaStreamQuery(cudaStream_t stream) SAMEDICE_CUDA_SYMBOL(cudaStreamQuery);
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event,
                                unsigned int flags SAMEDICE_CUDA_DEFAULT(0))
    SAMEDICE_CUDA_SYMBOL(cudaStreamWaitEvent);
cudaError_t cudaEventCreate(cudaEvent_t* event) SAMEDICE_CUDA_SYMBOL(cudaEventCreate);
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned int flags)
    SAMEDICE_CUDA_SYMBOL(cudaEventCreateWithFlags);
cudaError_t cudaEventDestroy(cudaEvent_t event) SAMEDICE_CUDA_SYMBOL(cudaEventDestroy);
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream SAMEDICE_CUDA_DEFAULT(NULL))
    SAMEDICE_CUDA_SYMBOL(cudaEventRecord);
cudaError_t cudaEventSynchronize(cudaEvent_t event) SAMEDICE_CUDA_SYMBOL(cudaEventSynchronize);
cudaError_t cudaEventQuery(cudaEvent_t event) SAMEDICE_CUDA_SYMBOL(cudaEventQuery);
cudaError_t cudaEventElapsedTime(float* ms, cudaEvent_t start, cudaEvent_t end)
    SAMEDICE_CUDA_SYMBOL(cudaEventElapsedTime);

/* Graphs, made by capturing a stream. */
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode)
    SAMEDICE_CUDA_SYMBOL(cudaStreamBeginCapture);
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph)
    SAMEDICE_CUDA_SYMBOL(cudaStreamEndCapture);
cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status)
    SAMEDICE_CUDA_SYMBOL(cudaStreamIsCapturing);
cudaError_t cudaGraphInstantiate(cudaGraphExec_t* exec, cudaGraph_t graph,
                                 unsigned long long flags SAMEDICE_CUDA_DEFAULT(0))
    SAMEDICE_CUDA_SYMBOL(cudaGraphInstantiate);
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* exec, cudaGraph_t graph,
                                          unsigned long long flags SAMEDICE_CUDA_DEFAULT(0))
    SAMEDICE_CUDA_SYMBOL(cudaGraphInstantiateWithFlags);
cudaError_t cudaGraphLaunch(cudaGraphExec_t exec, cudaStream_t stream)
    SAMEDICE_CUDA_SYMBOL(cudaGraphLaunch);
cudaError_t cudaGraphDestroy(cudaGraph_t graph) SAMEDICE_CUDA_SYMBOL(cudaGraphDestroy);
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t exec) SAMEDICE_CUDA_SYMBOL(cudaGraphExecDestroy);

/* Not in CUDA: the cause of this thread's latest failure, or "". Valid until its next failure. */
const char* samedice_cuda_last_cause(void) SAMEDICE_CUDA_SYMBOL(cuda_last_cause);

#ifdef __cplusplus
}
#endif
