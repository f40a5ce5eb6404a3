/* The stand-in runtime with its C++ conveniences. */
#pragma once

#include "cuda_runtime_api.h"

/* Programs use std::exit, memset and std::abs(float) on the strength of this header alone. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#ifdef __cplusplus
#include <cmath>
#include <cstdlib>

/* Static, so that the linker cannot confuse them with the real runtime's templates. */

template <class T>
static inline cudaError_t cudaMalloc(T** ptr, size_t size) {
  return ::cudaMalloc(static_cast<void**>(static_cast<void*>(ptr)), size);
}

template <class T>
static inline cudaError_t cudaMallocManaged(T** ptr, size_t size,
                                            unsigned int flags = cudaMemAttachGlobal) {
  return ::cudaMallocManaged(static_cast<void**>(static_cast<void*>(ptr)), size, flags);
}

template <class T>
static inline cudaError_t cudaMallocAsync(T** ptr, size_t size, cudaStream_t stream) {
  return ::cudaMallocAsync(static_cast<void**>(static_cast<void*>(ptr)), size, stream);
}

template <class T>
static inline cudaError_t cudaHostAlloc(T** ptr, size_t size, unsigned int flags) {
  return ::cudaHostAlloc(static_cast<void**>(static_cast<void*>(ptr)), size, flags);
}

template <class T>
static inline cudaError_t cudaMallocHost(T** ptr, size_t size) {
  return ::cudaMallocHost(static_cast<void**>(static_cast<void*>(ptr)), size);
}

/* CUDA 11's form. */
static inline cudaError_t cudaGraphInstantiate(cudaGraphExec_t* exec, cudaGraph_t graph,
                                               cudaGraphNode_t*, char*, size_t) {
  return ::cudaGraphInstantiateWithFlags(exec, graph, 0);
}
#endif
