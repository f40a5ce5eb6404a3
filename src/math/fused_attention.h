// Which weights the dropout inside PyTorch's fused attention kernels keeps.
#pragma once

#include <cstdint>

#include "math/philox.h"

namespace samedice::math {

struct FusedAttentionRule {
  bool flash;  // or else memory-efficient
  std::uint64_t seed, offset;
  std::uint32_t threshold;     // flash keeps a byte up to this, and the other a word from this on
  std::int64_t queries, keys;  // of the whole tensor

  // Bit k decides key `first + k`, for a multiple of 32. `head` counts through the whole batch.
  SAMEDICE_INLINE std::uint32_t keep_word(std::uint64_t head, std::uint64_t query,
                                          std::uint64_t first) const {
    std::uint64_t bits = 0;
    if (flash) {
      for (int pair = 0; pair < 4; ++pair) {
        const Counter counter{offset + 32 * head + 4 * (query % 8) + pair,
                              low_word(query / 16) | first / 32 << 32};
        const Block block = philox(seed, counter, 7);
        for (int word = 0; word < 4; ++word) {
          const std::uint32_t two = block.w[word] >> 2 * (query & 8);
          const int kept = ((two & 0xFF) <= threshold) | ((two >> 8 & 0xFF) <= threshold) << 1;
          bits |= static_cast<std::uint64_t>(kept) << (8 * word + 2 * pair);
        }
      }
      return low_word(bits);
    }
    const std::uint64_t position = (head * queries + query) * keys + first;
    for (int k = 0; k < (position % 4 == 0 ? 8 : 9); ++k) {
      const Block block = philox(seed, {offset / 4 + position / 4 + k, 0});
      for (int word = 0; word < 4; ++word) {
        bits |= std::uint64_t{block.w[word] >= threshold} << (4 * k + word);
      }
    }
    return low_word(bits >> position % 4);
  }
};

// A block of that tensor, whose mask is numbered by the block's own elements.
struct FusedAttentionBlock {
  FusedAttentionRule rule;
  std::int64_t rows, queries, keys;  // its rows are `queries` of each head
  std::int64_t first_query;

  // The 32 decisions from this key of this row on. head_of(row) gives the row's head in the whole
  // tensor, and its query in the block.
  template <class HeadOf>
  SAMEDICE_INLINE std::uint32_t mask_word(std::int64_t row, std::int64_t key,
                                          HeadOf head_of) const {
    std::uint64_t bits = 0;
    for (std::int64_t filled = 0; filled < 32 && row < rows;) {
      const auto [head, query] = head_of(row);
      const std::int64_t skip = key & 31;
      const std::int64_t count = keys - key < 32 - skip ? keys - key : 32 - skip;
      const std::uint64_t word = rule.keep_word(head, first_query + query, key - skip) >> skip;
      bits |= (word & ((std::uint64_t{1} << count) - 1)) << filled;
      filled += count;
      key += count;
      if (key == keys) key = 0, ++row;
    }
    return low_word(bits);
  }
};

struct HeadAndQuery {
  std::int64_t head, query;
};

}  // namespace samedice::math
