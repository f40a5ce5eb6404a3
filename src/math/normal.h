// Box-Muller in float or double. docs/random-streams.md is the definition; these bits are frozen.
//
// Only +, -, *, / and the square root appear, each rounded on its own, so every IEEE 754 machine
// agrees as long as its compiler fuses nothing. There are no branches, so that loops vectorise.
#pragma once

#include <cstdint>
#include <type_traits>

#include "math/grid_stream.h"
#include "math/inline.h"

namespace samedice::math {

template <class Real>
inline constexpr bool is_single = std::is_same_v<Real, float>;
template <class Real>
using BitsOf = std::conditional_t<is_single<Real>, std::uint32_t, std::uint64_t>;

SAMEDICE_INLINE constexpr double factorial(int n) {
  double product = 1;
  for (int k = 2; k <= n; ++k) product *= k;
  return product;
}

// Taylor coefficients by powers of x^2: of atanh(x) / x, sin(x) / x and cos(x).
struct AtanhSeries {
  static constexpr int single_terms = 5, double_terms = 11;
  SAMEDICE_INLINE static constexpr double at(int k) { return 1.0 / (2 * k + 1); }
};
template <int first_power>
struct AlternatingSeries {
  static constexpr int single_terms = 5, double_terms = 9;
  SAMEDICE_INLINE static constexpr double at(int k) {
    return (k % 2 == 0 ? 1 : -1) / factorial(2 * k + first_power);
  }
};
using SineSeries = AlternatingSeries<1>;
using CosineSeries = AlternatingSeries<0>;

template <class Series, int k = 0, class Real>
SAMEDICE_INLINE Real horner(Real square) {
  constexpr auto coefficient = static_cast<Real>(Series::at(k));
  if constexpr (k + 1 == (is_single<Real> ? Series::single_terms : Series::double_terms)) {
    return coefficient;
  } else {
    return horner<Series, k + 1>(square) * square + coefficient;
  }
}

// sqrt(-2 ln u) for u in (0, 1]. `below_one` is u - 1, which the caller may know more exactly.
template <class Real>
SAMEDICE_INLINE Real normal_radius(Real u, Real below_one) {
  using Bits = BitsOf<Real>;
  constexpr int fraction_bits = is_single<Real> ? 23 : 52;
  // u = m / 2^halvings, with m in [45/64, 45/32).
  const Bits top = bit_cast<Bits>(Real{1.40625}) - 1;
  const Bits halvings = (top - bit_cast<Bits>(u)) >> fraction_bits;
  const Real m = bit_cast<Real>(static_cast<Bits>(bit_cast<Bits>(u) + (halvings << fraction_bits)));
  const Real f = halvings == 0 ? below_one : m - 1;
  const Real s = f / (f + 2);
  constexpr auto ln4 = static_cast<Real>(1.3862943611198906);
  const Real square = static_cast<Real>(static_cast<std::int32_t>(halvings)) * ln4 -
                      4 * s * horner<AtanhSeries>(s * s);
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

// Float and double take the same two words, so they agree to a float's precision.
template <class Real>
SAMEDICE_INLINE NormalPair<Real> portable_normals(std::uint32_t a, std::uint32_t b) {
  const auto unit = [](auto n) { return (static_cast<Real>(n) + Real{0.5}) * Real{0x1p-32}; };
  return polar_word(normal_radius(unit(a), unit(static_cast<std::int32_t>(a))), b);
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
