// Lets a kernel be written once for vectors of float and of double.
#pragma once

#include <cmath>

#include "cpu/simd/lanes.h"
#include "plan/dtypes.h"

#define SAMEDICE_UNROLL _Pragma("GCC unroll 4")

namespace samedice::cpu::simd {

using plan::RealFor;

// In bytes. Half of it costs a sixth of the speed on f32 logits in memory.
constexpr std::int64_t fetch_distance = 8192;

template <class Real>
constexpr hn::ScalableTag<Real> tag;
template <class Real>
constexpr std::int64_t lanes_of = vector_bytes / sizeof(Real);
template <class Real>
using Reals = hn::Vec<hn::ScalableTag<Real>>;
using VD = Reals<double>;

template <class Real>
SAMEDICE_INLINE Reals<Real> all(std::type_identity_t<Real> x) {
  return hn::Set(tag<Real>, x);
}

// Keeps the compiler from repeating, inside a loop, the comparison that gave a flag.
SAMEDICE_INLINE bool opaque(bool flag) {
  asm("" : "+r"(flag));
  return flag;
}

template <class V, int n>
SAMEDICE_INLINE V sum_of(const V (&v)[n]) {
  if constexpr (n == 4) return (v[0] + v[1]) + (v[2] + v[3]);
  return v[0];
}

// Half onto half. Highway's own sum promises no order.
template <class V>
SAMEDICE_INLINE auto total(V v) {
  using D = hn::DFromV<V>;
  if constexpr (hn::MaxLanes(D()) == 1) {
    return hn::GetLane(v);
  } else {
    return total(hn::LowerHalf(hn::Half<D>(), v) + hn::UpperHalf(hn::Half<D>(), v));
  }
}

// ---- The loads and stores of lanes.h, for f64

SAMEDICE_INLINE VD load(const double* from, std::int64_t count = lanes) {
  if (count >= lanes_of<double>) return hn::LoadU(tag<double>, from);
  return hn::BitCast(tag<double>, load_some(df, from, 2 * count));
}

SAMEDICE_INLINE void store(VD v, double* to, std::int64_t count = lanes) {
  if (count >= lanes_of<double>) return hn::StoreU(v, tag<double>, to);
  store_some(df, hn::BitCast(df, v), to, 2 * count);
}

template <bool any_nan = true>
SAMEDICE_INLINE void store_two(VD a, VD b, double* to, Store kind) {
  store_bytes(hn::BitCast(d32, a), to, kind);
  store_bytes(hn::BitCast(d32, b), to + lanes_of<double>, kind);
}

// ---- Two vectors at a time, where x86 has a shorter way with bf16

template <class T>
constexpr bool is_wide_bf16 = isa == Isa::avx512 && sizeof(T) == 2 && !std::is_same_v<T, Float16>;

template <class T>
SAMEDICE_INLINE void load_two(const T* from, Reals<RealFor<T>>* to) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  if constexpr (is_wide_bf16<T>) {
    const __m512i bits = _mm512_loadu_si512(from);
    SAMEDICE_UNROLL for (int k = 0; k < 2; ++k) {
      const V32 places = hn::ShiftLeft<16>(hn::Iota(d32, 16 * k));
      to[k] = hn::BitCast(df, V32{_mm512_maskz_permutexvar_epi16(0xAAAAAAAA, places.raw, bits)});
    }
    return;
  }
#elif HWY_TARGET == HWY_AVX2
  if constexpr (std::is_same_v<T, BFloat16>) {
    // A load fills both halves of a vector for nothing, and each half picks its four elements.
    const __m256i places = _mm256_setr_epi16(-1, 0x0100, -1, 0x0302, -1, 0x0504, -1, 0x0706, -1,
                                             0x0908, -1, 0x0B0A, -1, 0x0D0C, -1, 0x0F0E);
    SAMEDICE_UNROLL for (int k = 0; k < 2; ++k) {
      const V16 bits = hn::LoadDup128(d16, reinterpret_cast<const std::uint16_t*>(from) + 8 * k);
      to[k] = hn::BitCast(df, V32{_mm256_shuffle_epi8(bits.raw, places)});
    }
    return;
  }
#endif
  to[0] = load(from);
  to[1] = load(from + lanes_of<RealFor<T>>);
}

// As store_two, for vectors without NaN.
template <class V, class T>
SAMEDICE_INLINE void store_two_numbers(V a, V b, T* to, Store kind) {
#if HWY_TARGET == HWY_AVX2
  if constexpr (std::is_same_v<T, BFloat16>) {
    const __m256i apart = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15));
    const __m256i x = _mm256_shuffle_epi8(hn::BitCast(d32, a).raw, apart);
    const __m256i y = _mm256_shuffle_epi8(hn::BitCast(d32, b).raw, apart);
    const V16 rounded =
        round_halves(V16{_mm256_unpackhi_epi64(x, y)}, V16{_mm256_unpacklo_epi64(x, y)},
                     hn::Set(d16, 1), hn::Set(d16, 0x7FFE));
    return store_bytes(V32{_mm256_permute4x64_epi64(rounded.raw, 0xD8)}, to, kind);
  }
#endif
  if constexpr (is_wide_bf16<T>) {
    // Rounding after packing handles both vectors at once. An odd upper half breaks a tie upwards.
    const V16 upper = hn::ConcatOdd(d16, hn::BitCast(d16, b), hn::BitCast(d16, a));
    const V16 lower = hn::ConcatEven(d16, hn::BitCast(d16, b), hn::BitCast(d16, a));
    const V16 one = hn::Set(d16, 1);
    const auto up = hn::OrAnd(lower, upper, one) > hn::Set(d16, 0x8000);
    store_bytes(hn::BitCast(d32, hn::IfThenElse(up, upper + one, upper)), to, kind);
  } else {
    store_two<false>(a, b, to, kind);
  }
}

}  // namespace samedice::cpu::simd
