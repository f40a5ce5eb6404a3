// From Philox words to uniform numbers, integers and coin flips. docs/random-streams.md is the
// definition; the portable bits are frozen.
#pragma once

#include <cstdint>
#include <type_traits>

#include "math/convert.h"
#include "math/grid_stream.h"

namespace samedice::math {

// ---- Uniform

// Rounds toward zero, for an x within T's range.
template <class T, class Real>
SAMEDICE_INLINE T truncate(Real x) {
  if constexpr (std::is_floating_point_v<T>) {
    return x;
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return {static_cast<std::uint16_t>(bit_cast<std::uint32_t>(x) >> 16)};
  } else {
    const auto u = bit_cast<std::uint32_t>(x);
    const std::uint32_t size = u & 0x7FFFFFFFu;
    const std::uint32_t half = size < 0x38800000u
                                   ? static_cast<std::int32_t>(bit_cast<float>(size) * 0x1p24f)
                                   : (size - (112u << 23)) >> 13;
    return {static_cast<std::uint16_t>((u >> 16 & 0x8000) | half)};
  }
}

SAMEDICE_INLINE float portable_unit(std::uint32_t word) {
  return static_cast<float>(static_cast<std::int32_t>(word >> 8)) * 0x1p-24f;
}
// Exact: the two parts fill 53 bits.
SAMEDICE_INLINE double portable_unit_f64(std::uint32_t word, std::uint32_t lower) {
  return word * 0x1p-32 + static_cast<std::int32_t>(lower >> 11) * 0x1p-53;
}

template <class Real>
struct Interval {
  Real low, width;
  // Values of the output type. The portable profiles clamp to them; on a GPU they are the bounds.
  Real least, greatest;

  template <class To>
  SAMEDICE_INLINE Interval<To> as() const {
    return {static_cast<To>(low), static_cast<To>(width), static_cast<To>(least),
            static_cast<To>(greatest)};
  }
};

template <class T, class Real>
SAMEDICE_INLINE T portable_uniform(Real unit, const Interval<Real>& interval) {
  Real x = unit * interval.width + interval.low;
  x = x > interval.least ? x : interval.least;
  return truncate<T>(x < interval.greatest ? x : interval.greatest);
}

SAMEDICE_INLINE float fused(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
SAMEDICE_INLINE double fused(double a, double b, double c) { return __builtin_fma(a, b, c); }

// `unit` is in (0, 1], and PyTorch moves the upper bound to the lower one.
template <class T, class Real>
SAMEDICE_INLINE T grid_uniform_between(Real unit, const Interval<Real>& interval) {
  const Real x = widen(narrow<T>(fused(unit, interval.width, interval.low)));
  return truncate<T>(x == interval.greatest ? interval.least : x);
}

// ---- Integers: each function gives a distance from the lower bound. A range of 0 stands for 2^64.

SAMEDICE_INLINE std::uint64_t join(std::uint32_t upper, std::uint32_t lower) {
  return std::uint64_t{upper} << 32 | lower;
}

// A fraction with at least 32 bits more than the range, times the range, rounded down.
inline constexpr std::uint64_t two_word_range = std::uint64_t{1} << 32;

SAMEDICE_INLINE std::uint64_t portable_integer(std::uint32_t upper, std::uint32_t middle,
                                               std::uint64_t range) {
  // The range less one fits a word, which makes both products 32 by 32 bits.
  const std::uint64_t most = low_word(range - 1);
  return (upper * most + upper + ((middle * most + middle) >> 32)) >> 32;
}
SAMEDICE_INLINE std::uint64_t portable_integer(std::uint32_t upper, std::uint32_t middle,
                                               std::uint32_t lower, std::uint64_t range) {
  const unsigned __int128 wide = static_cast<unsigned __int128>(range - 1) + 1;
  return static_cast<std::uint64_t>((join(upper, middle) * wide + (lower * wide >> 32)) >> 64);
}

SAMEDICE_INLINE std::uint64_t grid_integer(std::uint32_t word, std::uint64_t range) {
  return word % low_word(range);
}
// Over the full range PyTorch takes the bits as they are, which is 2^63 from the lower bound.
SAMEDICE_INLINE std::uint64_t grid_integer(std::uint32_t upper, std::uint32_t lower,
                                           std::uint64_t range) {
  return range == 0 ? join(upper ^ 0x80000000u, lower) : join(upper, lower) % range;
}

template <class T>
SAMEDICE_INLINE T from_integer(std::int64_t n) {
  if constexpr (std::is_arithmetic_v<T>) {
    return static_cast<T>(n);
  } else {
    return narrow<T>(static_cast<float>(n));
  }
}

template <class T>
SAMEDICE_INLINE T integer_above(std::int64_t low, std::uint64_t distance) {
  return from_integer<T>(static_cast<std::int64_t>(static_cast<std::uint64_t>(low) + distance));
}

// ---- Bernoulli

// A word below this gives 1.
SAMEDICE_INLINE std::uint64_t portable_bernoulli_limit(double p) {
  return static_cast<std::uint64_t>(p * 0x1p32);
}
// The same decision, in a form that vectorises over p.
SAMEDICE_INLINE bool portable_bernoulli(std::uint32_t word, double p) {
  return word + 1.0 <= p * 0x1p32;
}

// With a tensor of probabilities, which PyTorch rounds to f32 unless the output is f64.
template <class Real>
SAMEDICE_INLINE bool grid_bernoulli(std::uint32_t word, Real p, bool f64_output) {
  return f64_output ? grid_uniform(word) <= p : grid_uniform(word) <= static_cast<float>(p);
}

}  // namespace samedice::math
