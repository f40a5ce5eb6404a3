// Philox on vectors. Each 64-bit lane holds one word in its lower half, and whatever the last
// multiplication left in its upper half, so a round needs no masking or packing.
#pragma once

#include "cpu/simd/lanes.h"
#include "math/philox.h"

namespace samedice::cpu::simd {

using Blocks = math::Words<V64>;
constexpr std::int64_t blocks_per_vector = lanes / 2;
// Independent sets of blocks in flight, to hide the seven cycles of a round. On a Zen 5, six take
// 15% less time than four with AVX-512; with AVX2 more than four lose to their spills.
constexpr int philox_groups = isa == Isa::avx512 ? 6 : 4;

SAMEDICE_INLINE V64 splat_word(std::uint32_t word) { return hn::BitCast(d64, hn::Set(d32, word)); }

SAMEDICE_INLINE V64 swap_halves(V64 v) {
  return hn::BitCast(d64, hn::Shuffle2301(hn::BitCast(d32, v)));
}

struct LaneOps {
  SAMEDICE_INLINE static void multiply(V64 a, std::uint32_t b, V64& high, V64& low) {
    low = hn::MulEven(hn::BitCast(d32, a), hn::Set(d32, b));
    high = isa == Isa::avx2 ? hn::ShiftRight<32>(low) : swap_halves(low);
  }

  SAMEDICE_INLINE static V64 mix(V64 word, V64 key) {
    V64 mixed = word ^ key;
#if HWY_TARGET == HWY_AVX2
    // This can run beside the multiplication, but GCC would reorder it to after: 12% slower.
    asm("" : "+x"(mixed.raw));
#endif
    return mixed;
  }
};

template <int rounds>
class Philox {
 public:
  SAMEDICE_INLINE explicit Philox(std::uint64_t key) {
    for (int round = 0; round < rounds; ++round) {
      const math::RoundKey k = math::round_key(key, round);
      keys_[round][0] = splat_word(k.k0);
      keys_[round][1] = splat_word(k.k1);
    }
  }

  template <int groups>
  SAMEDICE_INLINE void operator()(Blocks (&blocks)[groups]) const {
#pragma GCC unroll 10
    for (int round = 0; round < rounds; ++round) {
#pragma GCC unroll 8
      for (int g = 0; g < groups; ++g) {
        blocks[g] = math::philox_round<LaneOps>(blocks[g], keys_[round][0], keys_[round][1]);
#if HWY_ARCH_X86
        // Keeps the groups interleaved. GCC would finish each in turn, spilling the others.
        asm volatile("" : "+v"(blocks[g].w[0].raw), "+v"(blocks[g].w[2].raw));
#endif
      }
    }
  }

 private:
  V64 keys_[rounds][2];
};

// Words `first` and `first + 1` of each block, side by side in its lane.
SAMEDICE_INLINE V32 word_pairs(const Blocks& blocks, int first) {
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

// Calls emit(index, group) for groups that cover `count` blocks, and up to a vector's worth more.
// `index` is the number of the group's first block, and counters(index) is called in order.
template <int rounds, class Counters, class Emit>
SAMEDICE_INLINE void for_each_group(std::uint64_t key, std::int64_t count, Counters counters,
                                    Emit emit) {
  const Philox<rounds> philox(key);
  std::int64_t index = 0;
  const auto run = [&](auto size) SAMEDICE_INLINE_LAMBDA {
    constexpr int groups = decltype(size)::value;
    while (count - index > (groups - 1) * blocks_per_vector) {
      Blocks blocks[groups];
#pragma GCC unroll 8
      for (int g = 0; g < groups; ++g) blocks[g] = counters(index + g * blocks_per_vector);
      philox(blocks);
#pragma GCC unroll 8
      for (int g = 0; g < groups; ++g) {
        emit(index, blocks[g]);
        index += blocks_per_vector;
      }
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
  std::uint32_t step = blocks_per_vector;

  SAMEDICE_INLINE Blocks operator()(std::int64_t /*index*/) {
    const Blocks current = next;
    next.w[counting] += hn::Set(d64, step);
    return current;
  }
};

}  // namespace samedice::cpu::simd
