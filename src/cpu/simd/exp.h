// The exponential. Highway's is slower, and turns NaN into 0.
#pragma once

#include "cpu/simd/lanes.h"

namespace samedice::cpu::simd {

// exp(d) for d <= 0, within 3e-7. Exactly 1 at 0, NaN for NaN, and 0 below -87, where the result
// would be subnormal.
SAMEDICE_INLINE VF exp_nonpositive(VF d) {
  const VF log2_e = splat(1.44269504f);
  // The addition rounds d * log2(e) to an integer n, and leaves n + 127 in the low bits.
  const VF magic = splat(0x1.8p23f + 127);
  const VF biased = hn::MulAdd(d, log2_e, magic);
  const VF f = hn::MulAdd(d, log2_e, magic - biased);
  // The minimax polynomial for 2^f on [-0.5, 0.5] whose constant term is 1.
  VF p = hn::MulAdd(splat(0.00132647273f), f, splat(0.00967151299f));
  p = hn::MulAdd(p, f, splat(0.0555073358f));
  p = hn::MulAdd(p, f, splat(0.240222424f));
  p = hn::MulAdd(p, f, splat(0.693147004f));
  p = hn::MulAdd(p, f, splat(1));
  const VF power = hn::BitCast(df, hn::ShiftLeft<23>(hn::BitCast(d32, biased)));
  return hn::IfThenZeroElse(d < splat(-87), p * power);
}

// For products with exp_nonpositive(d), so that 0 times minus infinity counts as 0.
SAMEDICE_INLINE VF finite_exponent(VF d) { return hn::Max(d, splat(-88)); }

// mass * d, with the same rule.
SAMEDICE_INLINE VF weighted(VF mass, VF d) {
  return hn::IfThenZeroElse(mass == hn::Zero(df), mass * d);
}

}  // namespace samedice::cpu::simd
