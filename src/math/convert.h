// Conversions between the storage types. Narrowing rounds once, to nearest even.
#pragma once

#include <cstdint>
#include <type_traits>

#include "math/inline.h"
#include "samedice/dtype.h"

namespace samedice::math {

SAMEDICE_INLINE float widen(float x) { return x; }
SAMEDICE_INLINE double widen(double x) { return x; }
SAMEDICE_INLINE float widen(BFloat16 x) { return samedice::detail::bf16_value(x.bits); }
SAMEDICE_INLINE float widen(Float16 x) { return samedice::detail::f16_value(x.bits); }
SAMEDICE_INLINE BFloat16 to_bf16(float x) { return {samedice::detail::bf16_bits(x)}; }
SAMEDICE_INLINE Float16 to_f16(float x) { return {samedice::detail::f16_bits(x)}; }

// Rounds to the neighbour with an odd last bit, which keeps a second rounding from erring.
SAMEDICE_INLINE float to_odd_float(double x) {
  const auto nearest = static_cast<float>(x);
  const double back = nearest;
  if (!(back < x || back > x)) return nearest;
  const bool too_large = x > 0 ? back > x : back < x;
  return bit_cast<float>((bit_cast<std::uint32_t>(nearest) - (too_large ? 1 : 0)) | 1);
}

template <class T, class Real>
SAMEDICE_INLINE T narrow(Real x) {
  if constexpr (std::is_floating_point_v<T>) {
    return static_cast<T>(x);
  } else if constexpr (std::is_same_v<Real, double>) {
    return narrow<T>(to_odd_float(x));
  } else if constexpr (std::is_same_v<T, Float16>) {
    return to_f16(x);
  } else {
    return to_bf16(x);
  }
}

// Exact below 2^53. Above, it rounds to an odd multiple of 2^11, for the reason of to_odd_float.
SAMEDICE_INLINE double to_odd_double(std::int64_t x) {
  constexpr std::int64_t exact = std::int64_t{1} << 53, low = 0x7FF;
  const bool fits = (x > -exact && x < exact) || (x & low) == 0;
  return static_cast<double>(fits ? x : (x & ~low) | (low + 1));
}

template <class To, class From>
SAMEDICE_INLINE To convert(From x) {
  if constexpr (!std::is_integral_v<From>) {
    return narrow<To>(widen(x));
  } else if constexpr (std::is_arithmetic_v<To>) {
    return static_cast<To>(x);
  } else {
    return narrow<To>(to_odd_double(x));
  }
}

}  // namespace samedice::math
