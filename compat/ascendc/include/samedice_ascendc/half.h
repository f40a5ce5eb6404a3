#pragma once

#include <cstdint>

#include "samedice_ascendc/detail.h"

// cuda_fp16.h, samedice's or NVIDIA's, has a `half` too. The header that comes first gives it.
#if !defined(SAMEDICE_CUDA_HALF) && (!defined(__CUDA_FP16_TYPES_EXIST__) || defined(CUDA_NO_HALF))
#define SAMEDICE_ASCENDC_HALF
#ifndef CUDA_NO_HALF
#define CUDA_NO_HALF
#endif

// IEEE 754 binary16. Arithmetic goes through float.
struct half {
  half() = default;
  half(float value) : bits_(samedice::ascendc::detail::half_bits(value)) {}
  operator float() const { return samedice::ascendc::detail::half_value(bits_); }

 private:
  uint16_t bits_;
};
#endif
