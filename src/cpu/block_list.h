#pragma once

#include <cstdint>

#include "math/philox.h"

namespace samedice::cpu {

// Philox blocks that are drawn together. They need not be neighbours, so the short rows of a shard
// fill vectors as well as one long row does. Their counters differ in one word only, which lets a
// kernel share part of the first two rounds.
struct BlockList {
  static constexpr std::int64_t capacity = 3072;
  static constexpr std::int64_t most_ranges = 192;
  // Kernels work in whole vectors, and may run this many blocks past the last.
  static constexpr std::int64_t slack = 8;

  struct Range {
    std::uint32_t first, blocks;
  };

  std::uint64_t key = 0;
  int rounds = 10;
  // Whether the word that differs begins the counter's high half, a GPU's thread, or its low half.
  bool counts_high = false;
  std::int64_t limit = capacity;  // the most blocks that its user has room for
  math::Counter base{};           // with 0 for that word
  std::int64_t blocks = 0;
  std::int64_t range_count = 0;
  Range ranges[most_ranges];

  // Adds up to `wanted` consecutive blocks as one range, and returns how many. 0 means that the
  // list must be drawn and cleared first.
  SAMEDICE_INLINE std::int64_t add(math::Counter first, std::int64_t wanted) {
    const std::uint32_t word = math::low_word(counts_high ? first.high : first.low);
    first = counts_high ? math::Counter{first.low, first.high - word}
                        : math::Counter{first.low - word, first.high};
    if (blocks == 0) base = first;
    if (range_count == most_ranges || blocks == limit) return 0;
    if (first.low != base.low || first.high != base.high) return 0;
    const std::int64_t before_carry = (std::int64_t{1} << 32) - word;
    if (wanted > before_carry) wanted = before_carry;
    if (wanted > limit - blocks) wanted = limit - blocks;
    ranges[range_count++] = {word, static_cast<std::uint32_t>(wanted)};
    blocks += wanted;
    return wanted;
  }

  // A quick way to add more rows of a portable stream, whole, after add(): as many of `rows` as
  // fit. Each has `length` elements, 2^shift to a block, and they start at elements `position`,
  // `position + step` and so on. each(i) gets a row's first place among the list's elements.
  template <int shift, class Each>
  SAMEDICE_INLINE std::int64_t add_rows(std::uint64_t position, std::uint64_t length,
                                        std::uint64_t step, std::int64_t rows, Each each) {
    constexpr std::uint64_t within = (1 << shift) - 1;
    // The top four bits of a block's number are its use.
    position -= (base.low << 4 >> 4) << shift;
    if (rows > most_ranges - range_count) rows = most_ranges - range_count;
    Range* const next = ranges + range_count;
    const std::uint64_t room = limit;
    std::uint64_t used = blocks;
    std::int64_t row = 0;
    for (; row < rows; ++row, position += step) {
      const std::uint64_t first = position >> shift;
      const std::uint64_t count = ((position & within) + length + within) >> shift;
      if (used + count > room || (first + count) >> 32 != 0) break;
      next[row] = {math::low_word(first), math::low_word(count)};
      each(static_cast<std::int64_t>((used << shift) + (position & within)));
      used += count;
    }
    range_count += row;
    blocks = static_cast<std::int64_t>(used);
    return row;
  }

  SAMEDICE_INLINE void clear() { blocks = range_count = 0; }
};

}  // namespace samedice::cpu
