// The exponential, of several vectors at a time.
#pragma once

#include "cpu/simd/reals.h"

namespace samedice::cpu::simd {

// Keeps the compiler from putting one vector's whole chain before the next one's, which fills the
// processor's scheduler with waiting instructions and costs a tenth of the speed.
template <class V>
SAMEDICE_INLINE V in_order(V v) {
#if HWY_ARCH_X86
  asm volatile("" : "+v"(v.raw));
#endif
  return v;
}

// d - count * log(2), with the logarithm in two parts.
SAMEDICE_INLINE VD less_log_twos(VD d, VD count) {
  return hn::NegMulAdd(count, all<double>(2.3190468138462996e-17),
                       hn::NegMulAdd(count, all<double>(0.6931471805599453), d));
}

// 2^(j / 32). Two AVX-512 registers hold them, and shorten the polynomial from five steps to two.
alignas(64) constexpr float powers_of_two[32] = {
    1.0f,        1.02189715f, 1.04427378f, 1.0671404f,  1.09050773f, 1.11438674f, 1.13878863f,
    1.16372486f, 1.18920712f, 1.21524736f, 1.24185781f, 1.26905096f, 1.29683955f, 1.32523664f,
    1.35425555f, 1.38390988f, 1.41421356f, 1.44518081f, 1.47682615f, 1.50916443f, 1.54221083f,
    1.57598085f, 1.61049033f, 1.64575548f, 1.68179283f, 1.7186193f,  1.75625216f, 1.79470908f,
    1.83400809f, 1.87416763f, 1.91520656f, 1.95714412f};

// Replaces each d <= 0 by exp(d), within 3e-7. Exactly 1 at 0, NaN for NaN, and 0 below -87, where
// the result would be subnormal. Highway's is slower, and turns NaN into 0. In f64 it is
// within 4e-16, and 0 below -708.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3

template <int n>
SAMEDICE_INLINE void exp_nonpositive(VF (&d)[n]) {
  const VF log2_e = splat(1.44269504f);
  // The addition rounds d * log2(e) to a multiple of 1 / 32, and leaves its j in the low bits.
  const VF magic = splat(0x1.8p18f);
  VF biased[n], rounded[n], f[n], power[n];
  __mmask16 normal[n];
  SAMEDICE_UNROLL for (int k = 0; k < n; ++k) {
    normal[k] = _mm512_cmp_ps_mask(d[k].raw, splat(-87).raw, _CMP_NLT_UQ);
    biased[k] = in_order(hn::MulAdd(d[k], log2_e, magic));
  }
  SAMEDICE_UNROLL for (int k = 0; k < n; ++k) {
    rounded[k] = in_order(biased[k] - magic);
    power[k] = in_order(VF{_mm512_permutex2var_ps(
        load(powers_of_two).raw, hn::BitCast(d32, biased[k]).raw, load(powers_of_two + 16).raw)});
  }
  SAMEDICE_UNROLL for (int k = 0; k < n; ++k) f[k] = in_order(hn::MulSub(d[k], log2_e, rounded[k]));
  SAMEDICE_UNROLL for (int k = 0; k < n; ++k) {
    power[k] = in_order(VF{_mm512_maskz_scalef_ps(normal[k], power[k].raw, rounded[k].raw)});
    d[k] = in_order(hn::MulAdd(f[k], splat(0.240226507f), splat(0.693157344f)));
  }
  SAMEDICE_UNROLL for (int k = 0; k < n; ++k) f[k] = in_order(f[k] * d[k]);
  SAMEDICE_UNROLL for (int k = 0; k < n; ++k) {
    d[k] = VF{_mm512_maskz_fmadd_ps(normal[k], f[k].raw, power[k].raw, power[k].raw)};
  }
}

// 2^(j / 16).
alignas(64) constexpr double wide_powers_of_two[16] = {1.0,
                                                       1.0442737824274138,
                                                       1.0905077326652577,
                                                       1.1387886347566916,
                                                       1.189207115002721,
                                                       1.241857812073484,
                                                       1.2968395546510096,
                                                       1.3542555469368927,
                                                       1.4142135623730951,
                                                       1.4768261459394993,
                                                       1.5422108254079407,
                                                       1.6104903319492543,
                                                       1.681792830507429,
                                                       1.7562521603732995,
                                                       1.8340080864093424,
                                                       1.9152065613971474};

template <int n>
SAMEDICE_INLINE void exp_nonpositive(VD (&d)[n]) {
  // Of (exp(x) - 1) / x for |x| < log(2) / 32: Taylor's, with the next term spread by Chebyshev's
  // rule.
  constexpr double factors[] = {
      0.001388888888888889, 0.00833349657335083, 0.041666666666666664, 0.16666666662829455, 0.5,
      1.0000000000000022};
  const VD magic = all<double>(0x1.8p48);
  VD rest[n], power[n], p[n];
  __mmask8 normal[n];
  SAMEDICE_UNROLL for (int k = 0; k < n; ++k) {
    normal[k] = _mm512_cmp_pd_mask(d[k].raw, all<double>(-708).raw, _CMP_NLT_UQ);
    const VD biased = hn::MulAdd(d[k], all<double>(1.4426950408889634), magic);
    const VD rounded = biased - magic;
    const __m512d part =
        _mm512_permutex2var_pd(load(wide_powers_of_two).raw, hn::BitCast(d64, biased).raw,
                               load(wide_powers_of_two + 8).raw);
    power[k] = VD{_mm512_maskz_scalef_pd(normal[k], part, rounded.raw)};
    rest[k] = less_log_twos(d[k], rounded);
    p[k] = all<double>(factors[0]);
  }
#pragma GCC unroll 5
  for (int j = 1; j <= 5; ++j) {
    SAMEDICE_UNROLL for (int k = 0; k < n; ++k) p[k] =
        in_order(hn::MulAdd(p[k], rest[k], all<double>(factors[j])));
  }
  SAMEDICE_UNROLL for (int k = 0; k < n; ++k) {
    d[k] = VD{_mm512_maskz_fmadd_pd(normal[k], (p[k] * rest[k]).raw, power[k].raw, power[k].raw)};
  }
}

#else

#if HWY_TARGET == HWY_AVX2

// What turns j / 8, as the fraction of a float, into that of 2^(j / 8).
alignas(32) constexpr struct Eighths {
  std::uint32_t bits[8];
} eighths = [] {
  Eighths table{};
  for (std::uint32_t j = 0; j < 8; ++j) {
    const float power = powers_of_two[std::size_t{4} * j];
    table.bits[j] = static_cast<std::uint32_t>((power - 1) * 0x1p23f) - (j << 20);
  }
  return table;
}();

// This one fades out between -87 and -88, which saves a comparison.
template <int n>
SAMEDICE_INLINE void exp_nonpositive(VF (&d)[n]) {
  const VF log2_e = splat(1.44269504f);
  // The addition rounds d * log2(e) to a multiple of 1 / 8, and leaves that plus 127 in the low
  // bits.
  const VF magic = splat(0x1.8p20f + 127);
  VF power[n], p[n];
  SAMEDICE_UNROLL for (int k = 0; k < n; ++k) {
    d[k] = hn::Max(splat(-88), d[k]);  // x86 passes on a NaN in the second operand
    power[k] = in_order(hn::MulAdd(d[k], log2_e, magic));
  }
  SAMEDICE_UNROLL for (int k = 0; k < n; ++k) {
    d[k] = in_order(hn::MulAdd(d[k], log2_e, magic - power[k]));
    const V32 bits = hn::BitCast(d32, power[k]);
    const V32 fraction{_mm256_permutevar8x32_epi32(hn::Load(d32, eighths.bits).raw, bits.raw)};
    power[k] = in_order(hn::BitCast(df, hn::ShiftLeft<20>(bits) + fraction));
  }
  SAMEDICE_UNROLL for (int k = 0; k < n; ++k) {
    p[k] = in_order(hn::MulAdd(d[k], splat(0.0555093f), splat(0.24025762f)));
  }
  SAMEDICE_UNROLL for (int k = 0; k < n; ++k) {
    p[k] = in_order(hn::MulAdd(p[k], d[k], splat(0.693147181f)));
  }
  SAMEDICE_UNROLL for (int k = 0; k < n; ++k) d[k] = hn::MulAdd(p[k] * d[k], power[k], power[k]);
}

#else

template <int n>
SAMEDICE_INLINE void exp_nonpositive(VF (&d)[n]) {
  const VF log2_e = splat(1.44269504f);
  // The addition rounds d * log2(e) to an integer, and leaves that plus 127 in the low bits.
  const VF magic = splat(0x1.8p23f + 127);
  SAMEDICE_UNROLL for (int k = 0; k < n; ++k) {
    const VF biased = hn::MulAdd(d[k], log2_e, magic);
    const VF f = hn::MulAdd(d[k], log2_e, magic - biased);
    // The minimax polynomial for 2^f on [-0.5, 0.5] whose constant term is 1.
    VF p = hn::MulAdd(splat(0.00132647273f), f, splat(0.00967151299f));
    p = hn::MulAdd(p, f, splat(0.0555073358f));
    p = hn::MulAdd(p, f, splat(0.240222424f));
    p = hn::MulAdd(p, f, splat(0.693147004f));
    p = hn::MulAdd(p, f, splat(1));
    const VF power = hn::BitCast(df, hn::ShiftLeft<23>(hn::BitCast(d32, biased)));
    d[k] = hn::IfThenZeroElse(d[k] < splat(-87), p * power);
  }
}

#endif

template <int n>
SAMEDICE_INLINE void exp_nonpositive(VD (&d)[n]) {
  // 1 / j! from j = 12 down to 0.
  constexpr double taylor[] = {
      1. / 479001600, 1. / 39916800, 1. / 3628800, 1. / 362880, 1. / 40320, 1. / 5040, 1. / 720,
      1. / 120,       1. / 24,       1. / 6,       1. / 2,      1,          1};
  const VD magic = all<double>(0x1.8p52 + 1023);
  VD biased[n], rest[n], p[n];
  SAMEDICE_UNROLL for (int k = 0; k < n; ++k) {
    biased[k] = hn::MulAdd(d[k], all<double>(1.4426950408889634), magic);
    rest[k] = less_log_twos(d[k], biased[k] - magic);
    p[k] = all<double>(taylor[0]);
  }
#pragma GCC unroll 12
  for (int j = 1; j <= 12; ++j) {
    SAMEDICE_UNROLL for (int k = 0; k < n; ++k) p[k] =
        in_order(hn::MulAdd(p[k], rest[k], all<double>(taylor[j])));
  }
  SAMEDICE_UNROLL for (int k = 0; k < n; ++k) {
    const VD power = hn::BitCast(tag<double>, hn::ShiftLeft<52>(hn::BitCast(d64, biased[k])));
    d[k] = hn::IfThenZeroElse(d[k] < all<double>(-708), p[k] * power);
  }
}

#endif

// math::shift_for, of a vector.
template <class V>
SAMEDICE_INLINE V shift_for(V max) {
  return hn::IfThenZeroElse(max == hn::Set(hn::DFromV<V>(), -INFINITY), max);
}

// For products with the exponential of d, so that 0 times minus infinity counts as 0.
template <class V>
SAMEDICE_INLINE V finite_exponent(V d) {
  return hn::Max(d, hn::Set(hn::DFromV<V>(), sizeof(hn::TFromV<V>) == 4 ? -88 : -709));
}

// mass * d, with the same rule.
template <class V>
SAMEDICE_INLINE V weighted(V mass, V d) {
  return hn::IfThenZeroElse(mass == hn::Zero(hn::DFromV<V>()), mass * d);
}

}  // namespace samedice::cpu::simd
