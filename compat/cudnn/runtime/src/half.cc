#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "samedice/dtype.h"

using samedice::BFloat16;
using samedice::Float16;

unsigned short samedice_cuda_half_bits(float value) { return Float16::from(value).bits; }
float samedice_cuda_half_value(unsigned short bits) { return static_cast<float>(Float16{bits}); }

unsigned short samedice_cuda_bfloat16_bits(float value) { return BFloat16::from(value).bits; }
float samedice_cuda_bfloat16_value(unsigned short bits) {
  return static_cast<float>(BFloat16{bits});
}
