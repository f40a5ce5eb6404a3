// Conversions between the storage types. Narrowing rounds once, to nearest even.
#pragma once

#include <cstdint>
#include <type_traits>

#include "math/inline.h"
#include "samedice/dtype.h"

namespace samedice::math {

SAMEDICE_INLINE float widen(float x) { return x; }
SAMEDICE_INLINE double widen(double x) { return x; }
SAMEDICE_INLINE float widen(BFloat16 x) { return bit_cast<float>(std::uint32_t{x.bits} << 16); }

SAMEDICE_INLINE float widen(Float16 x) {
  const std::uint32_t sign = (x.bits & 0x8000u) << 16;
  const std::uint32_t rest = x.bits & 0x7FFFu;
  if (rest >= 0x7C00) return bit_cast<float>(sign | 0x7F800000u | rest << 13);
  if (rest >= 0x0400) return bit_cast<float>(sign | ((rest << 13) + (112u << 23)));
  return bit_cast<float>(sign | bit_cast<std::uint32_t>(static_cast<float>(rest) * 0x1p-24f));
}

SAMEDICE_INLINE BFloat16 to_bf16(float x) {
  const auto u = bit_cast<std::uint32_t>(x);
  // Rounding would carry a NaN's payload into the sign, or leave an infinity.
  if ((u & 0x7FFFFFFFu) > 0x7F800000u) return {static_cast<std::uint16_t>(u >> 16 | 0x40)};
  return {static_cast<std::uint16_t>((u + 0x7FFF + (u >> 16 & 1)) >> 16)};
}

SAMEDICE_INLINE Float16 to_f16(float x) {
  const auto u = bit_cast<std::uint32_t>(x);
  const std::uint32_t size = u & 0x7FFFFFFFu;
  std::uint32_t half = 0x7C00;  // 65520 and above round to infinity
  if (size > 0x7F800000u) {
    half = 0x7E00 | (size >> 13 & 0x3FF);
  } else if (size < 0x38800000u) {
    // Next to 0.5 a float's last place is 2^-24, so the addition rounds to a subnormal half.
    half = bit_cast<std::uint32_t>(bit_cast<float>(size) + 0.5f) - 0x3F000000u;
  } else if (size < 0x477FF000u) {
    half = (size - (112u << 23) + 0xFFF + (size >> 13 & 1)) >> 13;
  }
  return {static_cast<std::uint16_t>((u >> 16 & 0x8000) | half)};
}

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

}  // namespace samedice::math
