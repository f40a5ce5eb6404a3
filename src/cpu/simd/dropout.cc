#include "cpu/dropout.h"

#include "cpu/simd/dropout_apply.h"
#include "cpu/simd/philox.h"

namespace samedice::cpu {
namespace simd {
namespace {

// ---- Deciding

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
__attribute__((noinline)) void break_ties(const PortableDraw& draw, const ListedWords& words,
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

void portable(const PortableDraw& draw) {
  decide(draw, [&](auto counters, auto emit, auto after) SAMEDICE_INLINE_LAMBDA {
    for_each_group(draw.list.key, draw.list.rounds, draw.list.blocks, counters, emit, after);
  });
}

// Widths 4 and 8 use whole blocks in order; at 8, a thread's two steps alternate.
void grid_whole_blocks(const math::KeepRule& rule, math::GridPlace first, std::int64_t threads,
                       std::uint8_t* bits) {
  const bool two = rule.grid.width == 8;
  const math::Counter start = rule.grid.counter(first.thread, first.step);
  const V64 block = interleaved_lanes();
  const V64 low = hn::Set(d64, start.low) + (block & hn::Set(d64, two ? 1 : 0));
  const V64 thread = hn::Set(d64, start.high) + (two ? hn::ShiftRight<1>(block) : block);
  const V32 limit = hn::Set(d32, rule.threshold);
  for_each_group(rule.grid.seed, 10, two ? 2 * threads : threads,
                 CountingFrom<2>{{{low, swap_halves(low), thread, hn::Zero(d64)}},
                                 hn::Set(d64, blocks_per_vector / (two ? 2 : 1))},
                 [=](std::int64_t index, const Blocks& group) SAMEDICE_INLINE_LAMBDA {
                   const OrderedWords words = in_order(group);
                   put_bits<lanes>(bits, 4 * index, mask_bits(d32, words.first < limit));
                   put_bits<lanes>(bits, 4 * index + lanes, mask_bits(d32, words.second < limit));
                 });
}

template <int width>
void grid_parts(const math::KeepRule& rule, math::GridPlace first, std::int64_t threads,
                std::uint8_t* bits, std::int64_t plane) {
  Blocks counters = splat_counter(rule.grid.counter(first.thread, first.step));
  counters.w[2] += hn::Iota(d64, 0);
  const V32 limit = hn::Set(d32, rule.threshold);
  for_each_group(rule.grid.seed, 10, threads, CountingFrom<2>{counters},
                 [=](std::int64_t index, const Blocks& group) SAMEDICE_INLINE_LAMBDA {
                   if constexpr (width == 2) {
                     const V32 pairs =
                         first.word == 0 ? word_pairs(group, 0) : word_pairs(group, 2);
                     put_bits<lanes>(bits, 2 * index, mask_bits(d32, pairs < limit));
                   } else {
#pragma GCC unroll 2
                     for (int word = 0; word < 4; word += 2) {
                       const V32 two = hn::ConcatEven(d32, hn::BitCast(d32, group.w[word + 1]),
                                                      hn::BitCast(d32, group.w[word]));
                       const std::uint64_t kept = mask_bits(d32, two < limit);
                       constexpr int half = blocks_per_vector;
                       put_bits<half>(bits + word * plane, index, kept & ((1 << half) - 1));
                       put_bits<half>(bits + (word + 1) * plane, index, kept >> half);
                     }
                   }
                 });
}

void grid(const math::KeepRule& rule, math::GridPlace first, std::int64_t threads,
          std::uint8_t* bits, std::int64_t plane) {
  if (rule.grid.width == 1) return grid_parts<1>(rule, first, threads, bits, plane);
  if (rule.grid.width == 2) return grid_parts<2>(rule, first, threads, bits, plane);
  grid_whole_blocks(rule, first, threads, bits);
}

// ---- Applying

template <class In, class Out, bool adds>
void apply_as(const ApplyRun& run, const std::uint8_t* bits, std::int64_t bit,
              const ApplyOptions& options) {
  Applier<In, Out, adds> applier(run, options, options.scaling.multiplies);
  bits += bit / 8;
  const auto bits_at = [bits, shift = bit % 8](std::int64_t i) SAMEDICE_INLINE_LAMBDA {
    std::uint64_t word = 0;
    std::memcpy(&word, bits + (i >> 3), sizeof word);
    return static_cast<std::uint32_t>(word >> shift);
  };
  const std::int64_t count = run.count;
  std::int64_t i = 0;
  for (const Store kind = store_kind(run.out, options.stream); i + applier.step <= count;
       i += applier.step) {
    applier.fetch_ahead(i);
    applier.whole(i, bits_at(i), kind);
  }
  if (i < count) applier.part(i, count, bits_at(i));
}

template <class In, class Out>
void apply(const ApplyRun& run, const std::uint8_t* bits, std::int64_t bit,
           const ApplyOptions& options) {
  const bool adds = run.bias != nullptr || run.residual != nullptr;
  (adds ? apply_as<In, Out, true> : apply_as<In, Out, false>)(run, bits, bit, options);
}

// ---- Both at once

template <class T, bool adds, bool ten_rounds = false>
void apply_and_draw_as(const ApplyRun& run, const std::uint8_t* bits, const ApplyOptions& options,
                       const PortableDraw& draw) {
  constexpr int rounds = Philox::most_rounds;
  constexpr std::int64_t blocks = philox_groups * blocks_per_vector;
  static_assert(DropoutKernels::list_step % blocks == 0);
  constexpr std::int64_t step = Applier<T, T, adds>::step;
  constexpr std::int64_t steps = 8 * blocks / step;
  decide(draw, [&](auto counters, auto emit, auto after) SAMEDICE_INLINE_LAMBDA {
    Applier<T, T, adds> applier(run, options, false);
    Philox philox(draw.list.key, ten_rounds ? 10 : draw.list.rounds);
    const Store kind = store_kind(run.out, options.stream);
    const bool untied = std::is_same_v<T, BFloat16> && !adds && options.untied;
    const std::int64_t bytes = run.count / 8;
    for (std::int64_t first = 0, all = draw.list.blocks; first < all; first += blocks) {
      const auto fetch = [&](int round) SAMEDICE_INLINE_LAMBDA {
        const std::int64_t end = (round + 1) * steps / rounds;
#pragma GCC unroll 2
        for (std::int64_t s = round * steps / rounds; s < end; ++s) {
          applier.fetch_ahead(8 * first + s * step);
        }
      };
      draw_groups<philox_groups>(philox, first, counters, emit, fetch);
      after(first);
      const auto apply_with = [&](Store known_kind, bool known_untied) SAMEDICE_INLINE_LAMBDA {
        const std::int64_t end = lesser(first + blocks, bytes);
        for (std::int64_t byte = first; byte < end; byte += 8) {
#pragma GCC unroll 2
          for (int half = 0; half < 2; ++half) {
            const std::int64_t at = byte + half * step / 8;
            std::uint32_t kept = 0;
            std::memcpy(&kept, bits + at, sizeof kept);
            applier.whole(8 * at, kept, known_kind, known_untied);
          }
        }
      };
      // Constant arguments keep branches out of the loop.
      const auto apply_as_kind = [&](bool known_untied) SAMEDICE_INLINE_LAMBDA {
        kind == Store::streamed ? apply_with(Store::streamed, known_untied)
        : kind == Store::cached ? apply_with(Store::cached, known_untied)
                                : apply_with(Store::streamed_pieces, known_untied);
      };
      untied ? apply_as_kind(true) : apply_as_kind(false);
    }
  });
}

template <class T>
void apply_and_draw(const ApplyRun& run, const std::uint8_t* bits, const ApplyOptions& options,
                    const PortableDraw& draw) {
  const bool adds = run.bias != nullptr || run.residual != nullptr;
  if constexpr (std::is_same_v<T, BFloat16>) {
    // This case is bound by arithmetic, and the branch on the rounds costs it registers.
    if (!adds && draw.list.rounds == 10) {
      return apply_and_draw_as<T, false, true>(run, bits, options, draw);
    }
  }
  (adds ? apply_and_draw_as<T, true> : apply_and_draw_as<T, false>)(run, bits, options, draw);
}

}  // namespace
}  // namespace simd

template <>
const DropoutKernels& kernels_for<DropoutKernels, simd::isa>() {
  using simd::apply;
  using F = float;
  using H = Float16;
  using B = BFloat16;
  static constexpr DropoutKernels table{
      simd::portable,
      simd::grid,
      {{apply<F, F>, apply<F, H>, apply<F, B>},
       {apply<H, F>, apply<H, H>, apply<H, B>},
       {apply<B, F>, apply<B, H>, apply<B, B>},
       {nullptr, nullptr, nullptr, apply<double, double>}},
      {simd::apply_and_draw<F>, simd::apply_and_draw<H>, simd::apply_and_draw<B>}};
  return table;
}

}  // namespace samedice::cpu
