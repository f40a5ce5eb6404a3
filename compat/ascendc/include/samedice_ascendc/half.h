#pragma once

#include <cstdint>

#include "samedice_ascendc/detail.h"

// IEEE 754 binary16. Arithmetic goes through float.
struct half {
  half() = default;
  half(float value) : bits_(samedice::ascendc::detail::half_bits(value)) {}
  operator float() const { return samedice::ascendc::detail::half_value(bits_); }

 private:
  uint16_t bits_;
};
