// The operations of a Philox round on vectors. Each 64-bit lane holds one word in its lower half,
// and whatever the last multiplication left in its upper half, so a round needs no masking.
#pragma once

#include "cpu/simd/lanes.h"
#include "math/philox.h"

namespace samedice::cpu::simd {

using Blocks = math::Words<V64>;

SAMEDICE_INLINE V64 splat_word(std::uint32_t word) { return hn::BitCast(d64, hn::Set(d32, word)); }

SAMEDICE_INLINE V64 swap_halves(V64 v) {
  return hn::BitCast(d64, hn::Shuffle2301(hn::BitCast(d32, v)));
}

struct LaneOps {
  SAMEDICE_INLINE static void multiply(V64 a, std::uint32_t b, V64& high, V64& low) {
    low = hn::MulEven(hn::BitCast(d32, a), hn::Set(d32, b));
    high = swap_halves(low);
  }

  SAMEDICE_INLINE static V64 mix(V64 word, V64 key) { return word ^ key; }
};

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
// Both exclusive ors in one instruction, which reads the key from memory; GCC's own would not. The
// last round leaves the upper halves alone, where the swapped products hold words 1 and 3.
template <bool last>
struct RoundOps : LaneOps {
  struct Mixed {
    V64 word, key;
    SAMEDICE_INLINE friend V64 operator^(V64 high, Mixed m) {
      return V64{last
                     ? _mm512_mask_ternarylogic_epi32(high.raw, 0x5555, m.word.raw, m.key.raw, 0x96)
                     : _mm512_ternarylogic_epi32(high.raw, m.word.raw, m.key.raw, 0x96)};
    }
  };
  SAMEDICE_INLINE static Mixed mix(V64 word, V64 key) { return {word, key}; }
};
#else
template <bool last>
using RoundOps = LaneOps;
#endif

#if HWY_TARGET == HWY_AVX2
// Two groups in one set of vectors, with a word in every 32-bit lane. A round then takes 14
// instructions in place of 16, and half the registers. Of four blocks, words 0 and 1 lie in the
// order 0 1 2 3, and words 2 and 3 in the order 0 2 1 3; a multiplication turns each order into the
// other.
struct PackedOps {
  template <int lanes_taken>
  SAMEDICE_INLINE static V64 pick(V64 a, V64 b) {
    return hn::BitCast(
        d64, VF{_mm256_shuffle_ps(hn::BitCast(df, a).raw, hn::BitCast(df, b).raw, lanes_taken)});
  }
  static constexpr int evens = 0x88, odds = 0xDD;

  SAMEDICE_INLINE static void multiply(V64 a, std::uint32_t b, V64& high, V64& low) {
    const V64 even = hn::MulEven(hn::BitCast(d32, a), hn::Set(d32, b));
    const V64 odd = hn::MulEven(hn::BitCast(d32, hn::ShiftRight<32>(a)), hn::Set(d32, b));
    high = pick<odds>(even, odd);
    low = pick<evens>(even, odd);
  }

  SAMEDICE_INLINE static V64 mix(V64 word, V64 key) {
    V64 mixed = word ^ key;
    // This can run beside the multiplication, but GCC would reorder it to after.
    asm("" : "+x"(mixed.raw));
    return mixed;
  }

  SAMEDICE_INLINE static Blocks pack(const Blocks& a, const Blocks& b) {
    const auto crossed = [&](int word) SAMEDICE_INLINE_LAMBDA {
      return hn::BitCast(
          d64, hn::OddEven(hn::BitCast(d32, swap_halves(b.w[word])), hn::BitCast(d32, a.w[word])));
    };
    return {{pick<evens>(a.w[0], b.w[0]), pick<evens>(a.w[1], b.w[1]), crossed(2), crossed(3)}};
  }

  SAMEDICE_INLINE static void unpack(const Blocks& both, Blocks& a, Blocks& b) {
    const auto word = [&](int k) SAMEDICE_INLINE_LAMBDA { return hn::BitCast(d32, both.w[k]); };
    const auto group = [](V32 first, V32 second) SAMEDICE_INLINE_LAMBDA {
      const V64 x = hn::BitCast(d64, first), y = hn::BitCast(d64, second);
      return Blocks{{x, swap_halves(x), y, swap_halves(y)}};
    };
    a = group(hn::InterleaveLower(d32, word(0), word(1)),
              hn::OddEven(hn::BitCast(d32, swap_halves(both.w[3])), word(2)));
    b = group(hn::InterleaveUpper(d32, word(0), word(1)),
              hn::OddEven(word(3), hn::BitCast(d32, swap_halves(both.w[2]))));
  }
};
#endif

}  // namespace samedice::cpu::simd
