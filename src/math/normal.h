// Box-Muller in float or double. docs/random-streams.md is the definition; these bits are frozen.
#pragma once

#include <cstdint>

#include "math/elementary.h"
#include "math/grid_stream.h"

namespace samedice::math {

template <class Real>
SAMEDICE_INLINE Real normal_radius(Real u, Real below_one) {
  const Real square = minus_twice_log(u, below_one);
  if constexpr (is_single<Real>) {
    return __builtin_sqrtf(square);
  } else {
    return __builtin_sqrt(square);
  }
}

template <class Real>
struct NormalPair {
  Real even, odd;

  SAMEDICE_INLINE NormalPair scaled(Real mean, Real stddev) const {
    return {even * stddev + mean, odd * stddev + mean};
  }
};

// radius * (sin, cos) of `quarters` right angles plus x, for |x| <= pi / 4.
template <class Real>
SAMEDICE_INLINE NormalPair<Real> polar(Real radius, BitsOf<Real> quarters, Real x) {
  using Bits = BitsOf<Real>;
  const Real square = x * x;
  const Real sine = radius * (x * horner<SineSeries>(square));
  const Real cosine = radius * horner<CosineSeries>(square);
  const bool swapped = (quarters & 1) != 0;
  constexpr int to_sign = 8 * sizeof(Real) - 2;
  const Bits even = bit_cast<Bits>(swapped ? cosine : sine) ^ (quarters & 2) << to_sign;
  const Bits odd = bit_cast<Bits>(swapped ? sine : cosine) ^ ((quarters + 1) & 2) << to_sign;
  return {bit_cast<Real>(even), bit_cast<Real>(odd)};
}

inline constexpr double pi = 3.141592653589793;

// At the angle 2 pi (word + 1/2) / 2^32.
template <class Real>
SAMEDICE_INLINE NormalPair<Real> polar_word(Real radius, std::uint32_t word) {
  const std::uint32_t quarters = (word + (1u << 29)) >> 30;
  const auto rest = static_cast<Real>(static_cast<std::int32_t>(word - (quarters << 30)));
  return polar(radius, quarters, (rest + Real{0.5}) * static_cast<Real>(pi * 0x1p-31));
}

// The middle of a word's share of (0, 1). A signed word gives that less 1, where it is near 1.
template <class Real, class Word>
SAMEDICE_INLINE Real open_unit(Word word) {
  return (static_cast<Real>(word) + Real{0.5}) * Real{0x1p-32};
}

// Float and double take the same two words, so they agree to a float's precision.
template <class Real>
SAMEDICE_INLINE NormalPair<Real> portable_normals(std::uint32_t a, std::uint32_t b) {
  const Real below_one = open_unit<Real>(static_cast<std::int32_t>(a));
  return polar_word(normal_radius(open_unit<Real>(a), below_one), b);
}

// cuRAND's pairs. The device's sine and cosine are approximate, so these are only close to its.
SAMEDICE_INLINE NormalPair<float> grid_normals(std::uint32_t a, std::uint32_t b) {
  const float u = grid_uniform(a);
  return polar_word(normal_radius(u, u - 1), b);
}

SAMEDICE_INLINE NormalPair<double> grid_normals_f64(double u, double turns) {
  const auto quarters = static_cast<std::int32_t>(8 * turns + 1) / 2;
  return polar(normal_radius(u, u - 1), quarters, (4 * turns - quarters) * (pi / 2));
}

}  // namespace samedice::math
