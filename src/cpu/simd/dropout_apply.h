// Applies dropout's decisions to values, 32 elements a step.
#pragma once

#include "cpu/dropout.h"
#include "cpu/simd/lanes.h"

namespace samedice::cpu::simd {

constexpr std::int64_t apply_step = 32;

// Lane i is set if bit `from + i` of `bits` is.
template <class D>
SAMEDICE_INLINE hn::Mask<D> lane_mask(D d, std::uint32_t bits, std::int64_t from) {
  if constexpr (isa != Isa::avx512 && sizeof(hn::TFromD<D>) == 4) {
    // One broadcast then serves all 32 bits.
    const V32 lane_bit = hn::Set(d32, 1) << hn::Iota(d32, static_cast<std::uint32_t>(from));
    return hn::RebindMask(d, hn::TestBit(hn::Set(d32, bits), lane_bit));
  } else if constexpr (isa != Isa::avx512 && sizeof(hn::TFromD<D>) == 2) {
    alignas(32) static constexpr std::uint16_t lane_bit[] = {
        1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384, 32768};
    return hn::TestBit(hn::Set(d, static_cast<std::uint16_t>(bits >> from)), hn::Load(d, lane_bit));
  } else {
    const std::uint64_t shifted = bits >> from;
    return hn::LoadMaskBits(d, reinterpret_cast<const std::uint8_t*>(&shifted));
  }
}

// Two vectors' worth of bf16. Widening even and odd elements where they lie, and rounding them
// together in 16-bit lanes, takes half the instructions of putting them in order.
struct Pairs {
  VF even, odd;

  SAMEDICE_INLINE Pairs operator+(Pairs other) const {
    return {even + other.even, odd + other.odd};
  }
  SAMEDICE_INLINE Pairs operator*(VF factor) const { return {even * factor, odd * factor}; }
};

class PairConverter {
 public:
  SAMEDICE_INLINE PairConverter() {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
    asm("" : "+k"(even_bytes_), "+k"(odd_bytes_));
#endif
  }

  SAMEDICE_INLINE Pairs widen(V16 halves) const {
    const V32 both = hn::BitCast(d32, halves);
    return {hn::BitCast(df, hn::ShiftLeft<16>(both)), hn::BitCast(df, both & upper_half_)};
  }

  // math::to_bf16. A NaN made from bf16 numbers has a lower half of 0, and so survives.
  SAMEDICE_INLINE V16 narrow(Pairs pairs) const {
    const V32 e = hn::BitCast(d32, pairs.even);
    const V32 o = hn::BitCast(d32, pairs.odd);
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
    const __m512i swap = _mm512_set4_epi32(0x0D0C0F0E, 0x09080B0A, 0x05040706, 0x01000302);
    const V16 upper{_mm512_mask_shuffle_epi8(o.raw, even_bytes_, e.raw, swap)};
    const V16 lower{_mm512_mask_shuffle_epi8(e.raw, odd_bytes_, o.raw, swap)};
#else
    const V16 upper = hn::OddEven(hn::BitCast(d16, o), hn::BitCast(d16, hn::ShiftRight<16>(e)));
    const V16 lower = hn::OddEven(hn::BitCast(d16, hn::ShiftLeft<16>(o)), hn::BitCast(d16, e));
#endif
    return round_halves(upper, lower, one_, below_half_);
  }

  // The same where no number lies halfway between two results, and +0 for those not kept.
  SAMEDICE_INLINE V16 narrow_untied(Pairs pairs, hn::Mask<D16> kept) const {
    const V32 e = hn::BitCast(d32, pairs.even) + half_;
    const V32 o = hn::BitCast(d32, pairs.odd) + half_;
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
    return V16{_mm512_maskz_permutex2var_epi16(kept.raw, e.raw, upper_places_.raw, o.raw)};
#else
    return hn::IfThenElseZero(
        kept, hn::OddEven(hn::BitCast(d16, o), hn::BitCast(d16, hn::ShiftRight<16>(e))));
#endif
  }

 private:
  V32 half_ = opaque(hn::Set(d32, 0x8000));
  V32 upper_half_ = opaque(hn::Set(d32, 0xFFFF0000));
  V16 one_ = opaque(hn::Set(d16, 1));
  V16 below_half_ = opaque(hn::Set(d16, 0x7FFE));
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  V32 upper_places_ = opaque(hn::Iota(d32, 0) * hn::Set(d32, 0x20002) + hn::Set(d32, 0x210001));
  __mmask64 even_bytes_ = 0x3333333333333333, odd_bytes_ = ~even_bytes_;
#endif
};

// math::dropout_add_value on vectors. `adds` is whether the run may have a bias or a residual.
template <class In, class Out, bool adds>
class Applier {
 public:
  SAMEDICE_INLINE Applier(const ApplyRun& run, const ApplyOptions& options, bool multiplies)
      : input_(static_cast<const In*>(run.input)),
        bias_(adds ? static_cast<const In*>(run.bias) : nullptr),
        residual_(adds ? static_cast<const Out*>(run.residual) : nullptr),
        out_(static_cast<Out*>(run.out)),
        multiplies_(multiplies),
        scale_(hn::Set(d, static_cast<Real>(options.scaling.scale))) {}

  // Starts the loads of a step some way after the one at element i.
  SAMEDICE_INLINE void fetch_ahead(std::int64_t i) const {
    fetch_step(input_ + i);
    if (residual_ != nullptr) fetch_step(residual_ + i);
  }

  // Elements [i, i + apply_step), with a bit each in `kept`. `untied` is ApplyOptions', or false.
  SAMEDICE_INLINE void whole(std::int64_t i, std::uint32_t kept, Store kind,
                             bool untied = false) const {
#pragma GCC unroll 8
    for (std::int64_t j = 0; j < apply_step; j += 2 * width) {
      if constexpr (std::is_same_v<In, BFloat16> && std::is_same_v<Out, BFloat16>) {
        if (!multiplies_) {
          const V16 halves = pairs(i + j, lane_mask(d16, kept, j), untied);
          store_bytes(hn::BitCast(d32, halves), out_ + i + j, kind);
          continue;
        }
      }
      two(i + j, lane_mask(d, kept, j), lane_mask(d, kept, j + width), kind);
    }
  }

  // Two vectors from element i on.
  template <class Mask>
  SAMEDICE_INLINE void two(std::int64_t i, Mask first, Mask second, Store kind) const {
    const V a = result(i, width, first);
    const V b = result(i + width, width, second);
    if constexpr (std::is_same_v<Real, double>) {
      store_bytes(hn::BitCast(d32, a), out_ + i, kind);
      store_bytes(hn::BitCast(d32, b), out_ + i + width, kind);
    } else {
      store_two<!std::is_same_v<In, BFloat16>>(a, b, out_ + i, kind);
    }
  }

  // Elements [i, end), fewer than a step.
  SAMEDICE_INLINE void part(std::int64_t i, std::int64_t end, std::uint32_t kept) const {
    for (; i < end; i += width, kept >>= width) {
      const V values = result(i, end - i, lane_mask(d, kept, 0));
      if constexpr (std::is_same_v<Real, double>) {
        store_some(d, values, out_ + i, lesser(end - i, width));
      } else {
        store(values, out_ + i, end - i);
      }
    }
  }

 private:
  using Real = std::conditional_t<std::is_same_v<In, double>, double, float>;
  using D = hn::ScalableTag<Real>;
  using V = hn::Vec<D>;
  static constexpr D d{};
  static constexpr std::int64_t width = hn::MaxLanes(D());

  template <class T>
  SAMEDICE_INLINE static void fetch_step(const T* from) {
    constexpr std::int64_t distance = 6144;
#pragma GCC unroll 4
    for (std::size_t line = 0; line < apply_step * sizeof(T); line += 64) {
      prefetch(from, distance + static_cast<std::int64_t>(line));
    }
  }

  template <class T>
  SAMEDICE_INLINE static V read(const T* from, std::int64_t count) {
    if constexpr (std::is_same_v<T, double>) {
      return count >= width ? hn::LoadU(d, from) : load_some(d, from, count);
    } else {
      return load(from, count);
    }
  }

  SAMEDICE_INLINE V result(std::int64_t i, std::int64_t count, hn::Mask<D> kept) const {
    V x = read(input_ + i, count);
    if (bias_ != nullptr) x += read(bias_ + i, count);
    x = multiplies_ ? x * hn::IfThenElseZero(kept, scale_) : hn::IfThenElseZero(kept, x * scale_);
    return residual_ != nullptr ? x + read(residual_ + i, count) : x;
  }

  SAMEDICE_INLINE V16 pairs(std::int64_t i, hn::Mask<D16> kept, bool untied) const {
    const auto halves = [i](const BFloat16* from) SAMEDICE_INLINE_LAMBDA {
      return hn::LoadU(d16, reinterpret_cast<const std::uint16_t*>(from + i));
    };
    if constexpr (!adds) {
      const Pairs scaled = bf16_.widen(halves(input_)) * scale_;
      return untied ? bf16_.narrow_untied(scaled, kept)
                    : hn::IfThenElseZero(kept, bf16_.narrow(scaled));
    }
    Pairs x = bf16_.widen(hn::IfThenElseZero(kept, halves(input_)));
    if (bias_ != nullptr) x = x + bf16_.widen(hn::IfThenElseZero(kept, halves(bias_)));
    x = x * scale_;
    return bf16_.narrow(residual_ != nullptr ? x + bf16_.widen(halves(residual_)) : x);
  }

  const In* input_;
  const In* bias_;
  const Out* residual_;
  Out* out_;
  bool multiplies_;
  V scale_;
  PairConverter bf16_;
};

}  // namespace samedice::cpu::simd
