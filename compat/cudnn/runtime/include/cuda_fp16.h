/* IEEE 754 binary16 values for host code. Arithmetic goes through float; conversions round to
 * nearest even. */
#pragma once

#include "driver_types.h"

#ifdef __cplusplus
extern "C" {
unsigned short samedice_cuda_half_bits(float value) SAMEDICE_CUDA_SYMBOL(cuda_half_bits);
float samedice_cuda_half_value(unsigned short bits) SAMEDICE_CUDA_SYMBOL(cuda_half_value);
}

namespace samedice {

struct CudaHalf {
  CudaHalf() = default;
  CudaHalf(float value) : bits_(samedice_cuda_half_bits(value)) {}
  operator float() const { return samedice_cuda_half_value(bits_); }

 private:
  unsigned short bits_;
};

}  // namespace samedice

// NOLINTBEGIN(bugprone-reserved-identifier): CUDA's own names
#ifdef SAMEDICE_ASCENDC_HALF /* kernel_operator.h came first, and its type serves both */
typedef half __half;
#else
#define SAMEDICE_CUDA_HALF
typedef samedice::CudaHalf __half;
typedef samedice::CudaHalf half;
#endif

static inline half __float2half(float value) { return value; }
static inline half __float2half_rn(float value) { return value; }
static inline float __half2float(half value) { return value; }
// NOLINTEND(bugprone-reserved-identifier)
#endif
