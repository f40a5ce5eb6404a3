#pragma once

// Everything in math/ is SAMEDICE_INLINE, since it is compiled with each instruction set's flags.
#include "samedice/export.h"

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
