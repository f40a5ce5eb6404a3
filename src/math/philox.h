// Philox4x32 (Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3", 2011).
#pragma once

#include <cstdint>

#include "math/inline.h"

namespace samedice::math {

// A counter, or the output for one. Word is std::uint32_t, or a vector of them.
template <class Word>
struct Words {
  Word w[4];
};
using Block = Words<std::uint32_t>;

SAMEDICE_INLINE constexpr std::uint32_t low_word(std::uint64_t x) {
  return static_cast<std::uint32_t>(x);
}
SAMEDICE_INLINE constexpr std::uint32_t high_word(std::uint64_t x) { return low_word(x >> 32); }

struct Counter {
  std::uint64_t low;
  std::uint64_t high;

  SAMEDICE_INLINE Block words() const {
    return {{low_word(low), high_word(low), low_word(high), high_word(high)}};
  }
  // Carries through all 128 bits.
  SAMEDICE_INLINE Counter plus(std::uint64_t n) const {
    return {low + n, high + (low + n < n ? 1 : 0)};
  }
};

struct RoundKey {
  std::uint32_t k0, k1;
};

SAMEDICE_INLINE RoundKey round_key(std::uint64_t key, std::uint32_t round) {
  return {low_word(key) + round * 0x9E3779B9u, high_word(key) + round * 0xBB67AE85u};
}

// Ops::multiply gives the two halves of a 64-bit product, and Ops::mix is an exclusive or.
template <class Ops, class Word>
SAMEDICE_INLINE Words<Word> philox_round(const Words<Word>& c, Word k0, Word k1) {
  Word high0, low0, high2, low2;
  Ops::multiply(c.w[0], 0xD2511F53u, high0, low0);
  Ops::multiply(c.w[2], 0xCD9E8D57u, high2, low2);
  return {{high2 ^ Ops::mix(c.w[1], k0), low2, high0 ^ Ops::mix(c.w[3], k1), low0}};
}

struct WordOps {
  SAMEDICE_INLINE static void multiply(std::uint32_t a, std::uint32_t b, std::uint32_t& high,
                                       std::uint32_t& low) {
    const std::uint64_t product = std::uint64_t{a} * b;
    high = high_word(product);
    low = low_word(product);
  }
  SAMEDICE_INLINE static std::uint32_t mix(std::uint32_t word, std::uint32_t key) {
    return word ^ key;
  }
};

SAMEDICE_INLINE Block philox(std::uint64_t key, Counter counter, int rounds = 10) {
  Block block = counter.words();
  for (int round = 0; round < rounds; ++round) {
    const RoundKey k = round_key(key, round);
    block = philox_round<WordOps>(block, k.k0, k.k1);
  }
  return block;
}

// philox()'s float output: the low 23 bits of a word, in [0, 1).
inline constexpr std::uint32_t unit_float_bits = 0x7FFFFF;
inline constexpr float unit_float_step = 0x1p-23f;

SAMEDICE_INLINE float unit_float(std::uint32_t word) {
  return static_cast<float>(word & unit_float_bits) * unit_float_step;
}

}  // namespace samedice::math
