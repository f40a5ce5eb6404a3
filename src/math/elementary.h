// Logarithms and exponentials whose bits are the same on every machine, for the random streams.
//
// Only +, -, * and / appear, each rounded on its own, so every IEEE 754 machine agrees as long as
// its compiler fuses nothing.
#pragma once

#include <cstdint>
#include <type_traits>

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

// -2 ln u for u in (0, 1]. `below_one` is u - 1, which the caller may know more exactly. There are
// no branches, so that loops vectorise.
template <class Real>
SAMEDICE_INLINE Real minus_twice_log(Real u, Real below_one) {
  using Bits = BitsOf<Real>;
  constexpr int fraction_bits = is_single<Real> ? 23 : 52;
  // u = m / 2^halvings, with m in [45/64, 45/32).
  const Bits top = bit_cast<Bits>(Real{1.40625}) - 1;
  const Bits halvings = (top - bit_cast<Bits>(u)) >> fraction_bits;
  const Real m = bit_cast<Real>(static_cast<Bits>(bit_cast<Bits>(u) + (halvings << fraction_bits)));
  const Real f = halvings == 0 ? below_one : m - 1;
  const Real s = f / (f + 2);
  constexpr auto ln4 = static_cast<Real>(1.3862943611198906);
  return static_cast<Real>(static_cast<std::int32_t>(halvings)) * ln4 -
         4 * s * horner<AtanhSeries>(s * s);
}

// ln(1 - p) for p in [0, 1).
SAMEDICE_INLINE double portable_log_complement(double p) {
  return -0.5 * minus_twice_log(1 - p, -p);
}

// For x between 2^-1022 and 2^1022.
SAMEDICE_INLINE double portable_log(double x) {
  const double u = x > 1 ? 1 / x : x;
  return (x > 1 ? 0.5 : -0.5) * minus_twice_log(u, u - 1);
}

struct ExpSeries {
  static constexpr int single_terms = 8, double_terms = 14;
  SAMEDICE_INLINE static constexpr double at(int k) { return 1 / factorial(k); }
};

SAMEDICE_INLINE double portable_exp(double x) {
  x = x < -800 ? -800 : x > 800 ? 800 : x;
  const double k = __builtin_floor(x * 1.4426950408889634 + 0.5);
  // ln 2 in two parts, of which the first gives an exact product.
  const double rest = x - k * 0x1.62e42feep-1 - k * 0x1.a39ef35793c76p-33;
  const auto two_to = [](int n) { return bit_cast<double>(std::uint64_t(n + 1023) << 52); };
  const int half = static_cast<int>(k) / 2;
  return horner<ExpSeries>(rest) * two_to(half) * two_to(static_cast<int>(k) - half);
}

// ln k! for a whole k of at least 0, by Stirling's series.
SAMEDICE_INLINE double log_factorial(double k) {
  double x = k + 1;
  double skipped = 1;
  for (; x < 16; x += 1) skipped *= x;
  const double square = x * x;
  const double tail = (1.0 / 12 - (1.0 / 360 - 1 / (1260 * square)) / square) / x;
  return (x - 0.5) * portable_log(x) - x + 0.9189385332046728 + tail - portable_log(skipped);
}

}  // namespace samedice::math
