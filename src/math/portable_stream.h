// The portable profiles' counters. docs/random-streams.md is the definition; these bits are
// frozen.
#pragma once

#include <cstdint>

#include "math/philox.h"

namespace samedice::math {

// The top four bits of a block's number, so that no two distributions share bits.
enum class Use : std::uint8_t {
  uniform = 0,
  dropout_upper = 1,
  dropout_lower = 2,
  uniform_lower = 3,
  normal = 4,
  bernoulli = 5,
  integer_upper = 6,
  integer_middle = 7,
  integer_lower = 8,
  exponential = 9,
  replacement = 10,
  key_upper = 11,
  key_lower = 12,
  variate = 13,
  // The PyTorch package derives the seeds of a step and of a sample from 14 and 15.
};

struct PortableStream {
  std::uint64_t seed;
  std::uint64_t offset;
  int rounds;

  SAMEDICE_INLINE Counter counter(Use use, std::uint64_t index) const {
    return {static_cast<std::uint64_t>(use) << 60 | index, offset};
  }
  SAMEDICE_INLINE Block block(Use use, std::uint64_t index) const {
    return philox(seed, counter(use, index), rounds);
  }
};

// One of a block's eight 16-bit slots, the low half of a word first.
SAMEDICE_INLINE std::uint32_t slot_of(const Block& block, int slot) {
  return block.w[slot / 2] >> (slot % 2 * 16) & 0xFFFF;
}

}  // namespace samedice::math
