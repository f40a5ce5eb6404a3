// The arithmetic behind Float16 and BFloat16, on their bits. It is not part of the API.
#pragma once

#include <cstdint>

#include "samedice/export.h"

namespace samedice::detail {

SAMEDICE_INLINE std::uint32_t bits_of(float x) { return __builtin_bit_cast(std::uint32_t, x); }
SAMEDICE_INLINE float float_of(std::uint32_t bits) { return __builtin_bit_cast(float, bits); }

// Not ?:, of which GCC makes a branch around floating-point work, and then cannot vectorise a loop.
SAMEDICE_INLINE std::uint32_t pick(bool first, std::uint32_t a, std::uint32_t b) {
  return b ^ ((a ^ b) & -static_cast<std::uint32_t>(first));
}

SAMEDICE_INLINE float bf16_value(std::uint16_t bits) { return float_of(std::uint32_t{bits} << 16); }

SAMEDICE_INLINE std::uint16_t bf16_bits(float x) {
  const std::uint32_t u = bits_of(x);
  // Rounding would carry a NaN's payload into the sign, or leave an infinity.
  const bool nan = static_cast<std::int32_t>(u & 0x7FFFFFFFu) > 0x7F800000;
  return static_cast<std::uint16_t>((nan ? u | 0x400000 : u + 0x7FFF + (u >> 16 & 1)) >> 16);
}

SAMEDICE_INLINE float f16_value(std::uint16_t bits) {
  const std::int32_t rest = bits & 0x7FFF;
  const auto normal =
      static_cast<std::uint32_t>((rest << 13) + ((rest >= 0x7C00 ? 224 : 112) << 23));
  const std::uint32_t subnormal = bits_of(static_cast<float>(rest) * 0x1p-24f);
  return float_of((bits & 0x8000u) << 16 | pick(rest < 0x0400, subnormal, normal));
}

SAMEDICE_INLINE std::uint16_t f16_bits(float x) {
  const std::uint32_t u = bits_of(x), rest = u & 0x7FFFFFFFu;
  const auto size = static_cast<std::int32_t>(rest);
  const std::uint32_t normal = (rest - (112u << 23) + 0xFFF + (rest >> 13 & 1)) >> 13;
  // Next to 0.5 a float's last place is 2^-24, so the addition rounds to a subnormal half.
  const std::uint32_t subnormal = bits_of(float_of(rest) + 0.5f) - 0x3F000000u;
  const std::uint32_t finite = pick(size < 0x38800000, subnormal, normal);
  const std::uint32_t other = pick(size > 0x7F800000, 0x7E00 | (rest >> 13 & 0x3FF), 0x7C00);
  // 65520 and above round to infinity.
  return static_cast<std::uint16_t>((u >> 16 & 0x8000) | pick(size < 0x477FF000, finite, other));
}

}  // namespace samedice::detail
