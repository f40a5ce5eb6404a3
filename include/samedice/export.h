// What every header asks of the compiler.
#pragma once

#if !defined(__cplusplus) || __cplusplus <= 201703L
#error "samedice needs C++20. Compile with -std=c++20, or link the CMake target samedice::samedice."
// Only a missing file stops the compiler, before hundreds of errors bury that message.
#include <samedice needs C++20>
#endif

#include "samedice/version.h"

// The library is built with hidden visibility; this marks what it exports.
#define SAMEDICE_API __attribute__((visibility("default")))

// For arithmetic that the host and the GPU share. No copy of it is ever left for the linker, which
// could hand one that was built for AVX-512 to a CPU without it.
#ifdef __CUDACC__
#define SAMEDICE_INLINE __host__ __device__ __forceinline__
#else
#define SAMEDICE_INLINE inline __attribute__((always_inline))
#endif
