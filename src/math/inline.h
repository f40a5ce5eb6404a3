#pragma once

// Everything in math/ is forced inline. These headers are compiled with each instruction set's
// flags, and an out-of-line copy built for AVX-512 must never be linked into the plain path.
#ifdef __CUDACC__
#define SAMEDICE_INLINE __host__ __device__ __forceinline__
#else
#define SAMEDICE_INLINE inline __attribute__((always_inline))
#endif

namespace samedice::math {

template <class To, class From>
SAMEDICE_INLINE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}

template <class T>
SAMEDICE_INLINE constexpr T ceil_div(T a, T b) {
  return (a + b - 1) / b;
}

}  // namespace samedice::math
