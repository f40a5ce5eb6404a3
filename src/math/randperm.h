// A permutation is the order of random keys. docs/random-streams.md is the definition.
#pragma once

#include <cstdint>

#include "math/random.h"

namespace samedice::math {

// PyTorch's keys are the low `bits` of a randint. Here they are moved to the top of 64.
SAMEDICE_INLINE std::uint64_t grid_key(std::uint64_t drawn, int bits) {
  // The remainder by 2^32 - 1 or by 2^64 - 1, without a division.
  if (bits > 32) return (drawn == ~std::uint64_t{0} ? 0 : drawn) << (64 - bits);
  const std::uint64_t sum = std::uint64_t{high_word(drawn)} + low_word(drawn);
  const std::uint32_t folded = high_word(sum) + low_word(sum);
  return std::uint64_t{folded == ~0u ? 0 : folded} << (64 - bits);
}

// PyTorch shuffles each run of equal keys. swap(a, b) takes places within the run.
template <class Swap>
SAMEDICE_INLINE void shuffle_ties(const GridStream& stream, std::int64_t start, std::uint32_t size,
                                  Swap swap) {
  for (std::uint32_t k = size - 1, turn = 0; k > 0; --k, ++turn) {
    const Block block = stream.block(start, turn / 4);
    const std::uint32_t even = turn & 2 ? block.w[2] : block.w[0];
    const std::uint32_t odd = turn & 2 ? block.w[3] : block.w[1];
    swap(k, (turn & 1 ? odd : even) % (k + 1));
  }
}

}  // namespace samedice::math
