/* bfloat16 values for host code. Arithmetic goes through float; conversions round to nearest even.
 */
#pragma once

#include "driver_types.h"

#ifdef __cplusplus
extern "C" {
unsigned short samedice_cuda_bfloat16_bits(float value) SAMEDICE_CUDA_SYMBOL(cuda_bfloat16_bits);
float samedice_cuda_bfloat16_value(unsigned short bits) SAMEDICE_CUDA_SYMBOL(cuda_bfloat16_value);
}

namespace samedice {

struct CudaBFloat16 {
  CudaBFloat16() = default;
  CudaBFloat16(float value) : bits_(samedice_cuda_bfloat16_bits(value)) {}
  operator float() const { return samedice_cuda_bfloat16_value(bits_); }

 private:
  unsigned short bits_;
};

}  // namespace samedice

// NOLINTBEGIN(bugprone-reserved-identifier): CUDA's own names
typedef samedice::CudaBFloat16 __nv_bfloat16;
typedef samedice::CudaBFloat16 nv_bfloat16;

static inline nv_bfloat16 __float2bfloat16(float value) { return value; }
static inline nv_bfloat16 __float2bfloat16_rn(float value) { return value; }
static inline float __bfloat162float(nv_bfloat16 value) { return value; }
// NOLINTEND(bugprone-reserved-identifier)
#endif
