// Philox on vectors: its rounds, its counters, and the order of its words.
#pragma once

#include "cpu/block_list.h"
#include "cpu/simd/philox_round.h"

namespace samedice::cpu::simd {

constexpr std::int64_t blocks_per_vector = lanes / 2;
// Independent sets of blocks in flight, to hide the seven cycles of a round. On a Zen 5, six take
// 15% less time than four.
constexpr int philox_groups = isa == Isa::neon ? 4 : 6;

// Of 10 rounds or 7, which jumps over three of the others.
class Philox {
 public:
  static constexpr int most_rounds = 10;

  SAMEDICE_INLINE Philox(std::uint64_t key, int rounds) : all_rounds_(rounds == most_rounds) {
    const auto next = [](V64 k, std::uint32_t step) SAMEDICE_INLINE_LAMBDA {
      return hn::BitCast(d64, hn::BitCast(d32, k) + hn::Set(d32, step));
    };
    const math::RoundKey step = math::round_key(0, 1);
    keys_[0] = splat_key(math::round_key(key, 0));
#pragma GCC unroll 10
    for (int round = 1; round < most_rounds - 1; ++round) {
      keys_[round] = {next(keys_[round - 1].k0, step.k0), next(keys_[round - 1].k1, step.k1)};
    }
    keys_[most_rounds - 1] = splat_key(math::round_key(key, rounds - 1));
  }

  // between(0) to between(9) may do other work, in the slots that Philox's latencies leave.
  template <int groups, class Between>
  SAMEDICE_INLINE void operator()(Blocks (&blocks)[groups], Between between) const {
#if HWY_TARGET == HWY_AVX2
    constexpr int pairs = (groups + 1) / 2;
    Blocks packed[pairs], spare;
#pragma GCC unroll 4
    for (int g = 0; g < groups; g += 2)
      packed[g / 2] = PackedOps::pack(blocks[g], blocks[g + 1 < groups ? g + 1 : g]);
    run<PackedOps, PackedOps>(packed, between);
#pragma GCC unroll 4
    for (int g = 0; g < groups; g += 2)
      PackedOps::unpack(packed[g / 2], blocks[g], g + 1 < groups ? blocks[g + 1] : spare);
#else
    run<RoundOps<false>, RoundOps<true> >(blocks, between);
#endif
  }

 private:
  template <class Ops, class LastOps, int groups, class Between>
  SAMEDICE_INLINE void run(Blocks (&blocks)[groups], Between between) const {
#pragma GCC unroll 6
    for (int round = 0; round < 6; ++round) {
      one_round<Ops>(blocks, round);
      between(round);
    }
    if (HWY_LIKELY(all_rounds_)) {
#pragma GCC unroll 3
      for (int round = 6; round < 9; ++round) {
        one_round<Ops>(blocks, round);
        between(round);
      }
    } else {
#pragma GCC unroll 3
      for (int round = 6; round < 9; ++round) between(round);
    }
    one_round<LastOps>(blocks, 9);
    between(9);
  }

  struct Key {
    V64 k0, k1;
  };

  SAMEDICE_INLINE static Key splat_key(math::RoundKey key) {
    return {splat_word(key.k0), splat_word(key.k1)};
  }

  template <class Ops, int groups>
  SAMEDICE_INLINE void one_round(Blocks (&blocks)[groups], int round) const {
#pragma GCC unroll 8
    for (int g = 0; g < groups; ++g) {
      blocks[g] = math::philox_round<Ops>(blocks[g], keys_[round].k0, keys_[round].k1);
#if HWY_ARCH_X86
      // Keeps the groups interleaved. GCC would finish each in turn, spilling the others. After the
      // first round it would hide that one of the two words is the same in every group.
      if (round > 0) asm volatile("" : "+v"(blocks[g].w[0].raw), "+v"(blocks[g].w[2].raw));
      // It would also put off picking the products' lower halves, and spill the products.
      if (round > 1 && isa == Isa::avx2)
        asm volatile("" : "+v"(blocks[g].w[1].raw), "+v"(blocks[g].w[3].raw));
#endif
    }
  }

  bool all_rounds_;
  Key keys_[most_rounds];
};

// Words `first` and `first + 1` of each block, side by side in its lane.
SAMEDICE_INLINE V32 word_pairs(const Blocks& blocks, int first) {
  if constexpr (isa != Isa::neon) return hn::BitCast(d32, blocks.w[first]);
  return hn::OddEven(hn::BitCast(d32, swap_halves(blocks.w[first + 1])),
                     hn::BitCast(d32, blocks.w[first]));
}

// Which block of a group each lane must compute for in_order() to need no lane-crossing shuffle.
SAMEDICE_INLINE V64 interleaved_lanes() {
  const V64 lane = hn::Iota(d64, 0);
  const V64 odd = hn::Zero(d64) - (lane & hn::Set(d64, 1));
  return hn::ShiftRight<1>(lane) + (odd & hn::Set(d64, blocks_per_vector / 2));
}

struct OrderedWords {
  V32 first, second;
};

// The words of a group whose lanes follow interleaved_lanes(), block after block.
SAMEDICE_INLINE OrderedWords in_order(const Blocks& blocks) {
  const V64 low = hn::BitCast(d64, word_pairs(blocks, 0));
  const V64 high = hn::BitCast(d64, word_pairs(blocks, 2));
  return {hn::BitCast(d32, hn::InterleaveLower(d64, low, high)),
          hn::BitCast(d32, hn::InterleaveUpper(d64, low, high))};
}

// Every lane at this counter.
SAMEDICE_INLINE Blocks splat_counter(math::Counter counter) {
  const math::Block block = counter.words();
  return {{splat_word(block.w[0]), splat_word(block.w[1]), splat_word(block.w[2]),
           splat_word(block.w[3])}};
}

// Calls emit(index, group) for `groups` groups from block `first` on. `index` is the number of the
// group's first block, and counters(index) is called in order.
template <int groups, class Counters, class Emit, class Between>
SAMEDICE_INLINE void draw_groups(const Philox& philox, std::int64_t first, Counters& counters,
                                 Emit& emit, Between between) {
  Blocks blocks[groups];
#pragma GCC unroll 8
  for (int g = 0; g < groups; ++g) blocks[g] = counters(first + g * blocks_per_vector);
  philox(blocks, between);
#pragma GCC unroll 8
  for (int g = 0; g < groups; ++g) emit(first + g * blocks_per_vector, blocks[g]);
}

struct Nothing {
  template <class... Arguments>
  SAMEDICE_INLINE void operator()(Arguments... /*unused*/) const {}
};

// The same for groups that cover `count` blocks, and up to a vector's worth more. after(first)
// follows each draw_groups().
template <class Counters, class Emit, class After = Nothing, class Between = Nothing>
SAMEDICE_INLINE void for_each_group(std::uint64_t key, int rounds, std::int64_t count,
                                    Counters counters, Emit emit, After after = {},
                                    Between between = {}) {
  Philox philox(key, rounds);
  std::int64_t index = 0;
  const auto run = [&](auto size) SAMEDICE_INLINE_LAMBDA {
    constexpr int groups = decltype(size)::value;
    for (; count - index > (groups - 1) * blocks_per_vector; index += groups * blocks_per_vector) {
      draw_groups<groups>(philox, index, counters, emit, between);
      after(index);
    }
  };
  run(std::integral_constant<int, philox_groups>());
  run(std::integral_constant<int, 1>());
}

// Counters in which word `counting` grows by `step` from one group to the next. The others stay,
// which lets the compiler hoist part of the first rounds.
template <int counting>
struct CountingFrom {
  Blocks next;
  V64 step = opaque(hn::Set(d64, blocks_per_vector));

  SAMEDICE_INLINE Blocks operator()(std::int64_t /*index*/) {
    const Blocks current = next;
    next.w[counting] += step;
    return current;
  }
};

static_assert(blocks_per_vector <= BlockList::slack);
static_assert(BlockList::capacity % (philox_groups * blocks_per_vector) == 0);

// The word that counts, for each block of a list.
class ListedWords {
 public:
  template <int counting>
  struct Counters {
    CountingFrom<counting> consecutive;
    const std::uint32_t* words;

    SAMEDICE_INLINE Blocks operator()(std::int64_t index) {
      if (words == nullptr) return consecutive(index);
      const auto order = hn::IndicesFromVec(d32, hn::BitCast(d32, interleaved_lanes()));
      Blocks group = consecutive.next;
      group.w[counting] =
          hn::BitCast(d64, hn::TableLookupLanes(hn::LoadU(d32, words + index), order));
      return group;
    }
  };

  SAMEDICE_INLINE explicit ListedWords(const BlockList& list)
      : one_range_(list.range_count == 1), first_(list.ranges[0].first) {
    if (one_range_) return;
    // Each range's last vector runs past it, and the next range overwrites the excess.
    std::uint32_t* to = words_;
    for (std::int64_t r = 0; r < list.range_count; ++r) {
      const std::int64_t blocks = list.ranges[r].blocks;
      const hn::CappedTag<std::uint32_t, 8> d;
      constexpr std::int64_t step = hn::MaxLanes(d);
      auto next = hn::Set(d, list.ranges[r].first) + hn::Iota(d, 0);
      for (std::int64_t i = 0; i < blocks; i += step, next += hn::Set(d, step)) {
        hn::StoreU(next, d, to + i);
      }
      to += blocks;
    }
    hn::StoreU(hn::Zero(d32), d32, to);
    hn::StoreU(hn::Zero(d32), d32, to + lanes);
  }

  SAMEDICE_INLINE std::uint32_t operator[](std::int64_t index) const {
    return one_range_ ? first_ + static_cast<std::uint32_t>(index) : words_[index];
  }

  // Counters from block `start` on, in the lanes that in_order() wants: `base`, with these as word
  // `counting`.
  template <int counting>
  SAMEDICE_INLINE Counters<counting> counters(math::Counter base, std::int64_t start = 0) const {
    Blocks first = splat_counter(base);
    first.w[counting] = splat_word((*this)[start]) + interleaved_lanes();
    return {{first}, one_range_ ? nullptr : words_};
  }

 private:
  bool one_range_;
  std::uint32_t first_;
  alignas(64) std::uint32_t words_[BlockList::capacity + 2 * lanes];
};

}  // namespace samedice::cpu::simd
