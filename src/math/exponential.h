// From Philox words to exponential numbers. docs/random-streams.md is the definition; the portable
// bits are frozen.
#pragma once

#include <cstdint>

#include "math/normal.h"

namespace samedice::math {

// Float and double take the same word, so they agree to a float's precision.
template <class Real>
SAMEDICE_INLINE Real portable_exponential(std::uint32_t word) {
  const Real below_one = open_unit<Real>(static_cast<std::int32_t>(word));
  return Real{0.5} * minus_twice_log(open_unit<Real>(word), below_one);
}

// PyTorch's, from cuRAND's uniform number. The device's float logarithm is approximate, so in float
// these are only close to its.
template <class Real>
SAMEDICE_INLINE Real grid_exponential(Real u) {
  constexpr Real least = is_single<Real> ? 0x1p-24 : 0x1p-53;
  return u >= 1 - least ? least : Real{0.5} * minus_twice_log(u, u - 1);
}

// From PyTorch 2.16, below f64: -ln(1 - u), so that small values keep their precision.
SAMEDICE_INLINE float mirrored_exponential(std::uint32_t word) {
  const float u = grid_uniform(~word);
  return 0.5f * minus_twice_log(u, word < 0xFFFFFF ? -grid_uniform(word) : u - 1);
}

template <class Real>
struct ExponentialScale {
  Real least_standard, mean, least;

  SAMEDICE_INLINE Real operator()(Real standard) const {
    const Real x = (standard > least_standard ? standard : least_standard) * mean;
    return x > least ? x : least;
  }
  template <class To>
  SAMEDICE_INLINE ExponentialScale<To> as() const {
    return {static_cast<To>(least_standard), static_cast<To>(mean), static_cast<To>(least)};
  }
};

}  // namespace samedice::math
