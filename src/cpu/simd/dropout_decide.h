// Turns Philox's words into dropout's decisions, inside a kernel's own loop.
#pragma once

#include "cpu/dropout.h"
#include "cpu/simd/philox.h"

namespace samedice::cpu::simd {

// One bit a lane.
template <class D>
SAMEDICE_INLINE std::uint64_t mask_bits(D d, hn::Mask<D> mask) {
  std::uint8_t bytes[8] = {};
  hn::StoreMaskBits(d, mask, bytes);
  std::uint64_t bits = 0;
  std::memcpy(&bits, bytes, (hn::MaxLanes(D()) + 7) / 8);
  return bits;
}

// Puts `width` bits, a power of two, at a multiple of that. Bytes are filled in order.
template <int width>
SAMEDICE_INLINE void put_bits(std::uint8_t* to, std::int64_t bit, std::uint64_t bits) {
  const auto at = static_cast<std::uint64_t>(bit);
  if constexpr (width >= 8) {
    std::memcpy(to + at / 8, &bits, width / 8);
  } else {
    to[at / 8] = (at % 8 == 0 ? 0 : to[at / 8]) | bits << at % 8;
  }
}

// Bit i is set where lane i of a, then of b, is above the threshold; a tie may go either way.
SAMEDICE_INLINE void put_above(std::uint8_t* to, V16 a, V16 b, V16 threshold) {
#if HWY_TARGET == HWY_AVX2
  // Packing both comparisons takes one movemask; Highway would take two, and two PEXTs.
  const __m256i packed =
      _mm256_packs_epi16((hn::Max(a, threshold) == a).raw, (hn::Max(b, threshold) == b).raw);
  put_bits<32>(to, 0, _mm256_movemask_epi8(_mm256_permute4x64_epi64(packed, 0xD8)));
#else
  put_bits<2 * lanes>(to, 0, mask_bits(d16, threshold < a));
  put_bits<2 * lanes>(to, 2 * lanes, mask_bits(d16, threshold < b));
#endif
}

SAMEDICE_INLINE V16 upper_threshold(const PortableDraw& draw) {
  return hn::Set(d16, static_cast<std::uint16_t>(draw.rule.threshold >> 16));
}

// Finds the ties among the groups from block `first` on, and redoes their blocks in full.
__attribute__((noinline)) static void break_ties(const PortableDraw& draw, const ListedWords& words,
                                                 std::int64_t first) {
  Philox philox(draw.list.key, draw.list.rounds);
  const V16 threshold = upper_threshold(draw);
  auto counters = words.counters<0>(draw.list.base, first);
  auto redo = [&](std::int64_t index, const Blocks& group) SAMEDICE_INLINE_LAMBDA {
    const OrderedWords draws = in_order(group);
    std::uint64_t ties = mask_bits(d16, hn::BitCast(d16, draws.first) == threshold) |
                         mask_bits(d16, hn::BitCast(d16, draws.second) == threshold) << 2 * lanes;
    for (; ties != 0; ties &= ties - 1) {
      const std::int64_t i = index + __builtin_ctzll(ties) / 8;
      if (i >= draw.list.blocks) break;
      draw.bits[i] = math::portable_keep_byte(draw.rule.portable, draw.rule.threshold,
                                              first_index(draw.list) + words[i]);
    }
  };
  const std::int64_t end = lesser(first + philox_groups * blocks_per_vector, draw.list.blocks);
  for (; first < end; first += 2 * blocks_per_vector) {
    draw_groups<2>(philox, first, counters, redo, Nothing());
  }
}

// Compares the upper halves of the draws alone; a tie, once in 65,536, needs the lower half too.
// body(counters, emit, after) draws the list, in the manner of for_each_group().
template <class Body>
SAMEDICE_INLINE void decide(const PortableDraw& draw, Body body) {
  const ListedWords words(draw.list);
  const V16 threshold = upper_threshold(draw);
  V16 nearest = hn::Set(d16, 0xFFFF);
  std::int64_t tied[BlockList::capacity / blocks_per_vector];
  std::int64_t tie_count = 0;
  body(
      words.counters<0>(draw.list.base),
      [&, bits = draw.bits](std::int64_t index, const Blocks& group) SAMEDICE_INLINE_LAMBDA {
        const OrderedWords draws = in_order(group);
        const V16 a = hn::BitCast(d16, draws.first);
        const V16 b = hn::BitCast(d16, draws.second);
        put_above(bits + index, a, b, threshold);
        nearest = hn::Min(nearest, hn::Min(a ^ threshold, b ^ threshold));
      },
      [&](std::int64_t first) SAMEDICE_INLINE_LAMBDA {
        if (HWY_LIKELY(hn::AllFalse(d16, nearest == hn::Zero(d16)))) return;
        tied[tie_count++] = first;
        nearest = hn::Set(d16, 0xFFFF);
      });
  for (std::int64_t t = 0; t < tie_count; ++t) break_ties(draw, words, tied[t]);
}

// Widths 4 and 8 use whole blocks in order; at 8, a thread's two steps alternate. use(i, a, b) gets
// the decisions of two vectors from element i on, and `between` is as in Philox.
template <class Use, class Between>
SAMEDICE_INLINE void decide_whole_blocks(const GridDraw& draw, std::int64_t count, Use use,
                                         Between between) {
  const math::GridStream& grid = draw.rule.grid;
  const bool two = grid.width == 8;
  const math::Counter start = grid.counter(draw.first.thread, draw.first.step);
  const V64 block = interleaved_lanes();
  const V64 low = hn::Set(d64, start.low) + (block & hn::Set(d64, two ? 1 : 0));
  const V64 thread = hn::Set(d64, start.high) + (two ? hn::ShiftRight<1>(block) : block);
  const V32 limit = hn::Set(d32, draw.rule.threshold);
  for_each_group(
      grid.seed, 10, count / 4,
      CountingFrom<2>{{{low, swap_halves(low), thread, hn::Zero(d64)}},
                      hn::Set(d64, blocks_per_vector / (two ? 2 : 1))},
      [=, bits = draw.bits](std::int64_t index, const Blocks& group) SAMEDICE_INLINE_LAMBDA {
        const OrderedWords words = in_order(group);
        const auto a = words.first < limit, b = words.second < limit;
        put_bits<lanes>(bits, 4 * index, mask_bits(d32, a));
        put_bits<lanes>(bits, 4 * index + lanes, mask_bits(d32, b));
        use(4 * index, hn::RebindMask(df, a), hn::RebindMask(df, b));
      },
      Nothing(), between);
}

}  // namespace samedice::cpu::simd
