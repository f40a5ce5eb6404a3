#include "cpu/dropout.h"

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

// Compares the upper halves of the draws alone. A tie needs the lower half too, so the plain
// kernel redoes its block. number(i) is the i-th block's number in the stream.
template <int rounds, class Counters, class Number>
SAMEDICE_INLINE void decide(const math::KeepRule& rule, std::int64_t blocks, Counters counters,
                            Number number, std::uint8_t* bits) {
  const V16 threshold = hn::Set(d16, static_cast<std::uint16_t>(rule.threshold >> 16));
  V16 nearest = hn::Set(d16, 0xFFFF);
  for_each_group<rounds>(rule.portable.seed, blocks, counters,
                         [&](std::int64_t index, const Blocks& group) SAMEDICE_INLINE_LAMBDA {
                           const OrderedWords words = in_order(group);
                           const V16 a = hn::BitCast(d16, words.first);
                           const V16 b = hn::BitCast(d16, words.second);
                           nearest = hn::Min(nearest, hn::Min(a ^ threshold, b ^ threshold));
                           put_above(bits + index, a, b, threshold);
                         });
  if (HWY_LIKELY(hn::AllFalse(d16, nearest == hn::Zero(d16)))) return;

  // Finding the tie by a second pass keeps a branch out of the first.
  const Philox<rounds> philox(rule.portable.seed);
  for (std::int64_t index = 0; index < blocks; index += blocks_per_vector) {
    Blocks group[] = {counters(index)};
    philox(group);
    const OrderedWords words = in_order(group[0]);
    std::uint64_t ties = mask_bits(d16, hn::BitCast(d16, words.first) == threshold) |
                         mask_bits(d16, hn::BitCast(d16, words.second) == threshold) << 2 * lanes;
    for (; ties != 0; ties &= ties - 1) {
      const std::int64_t i = index + __builtin_ctzll(ties) / 8;
      kernels_for<DropoutKernels, Isa::plain>().portable(rule, number(i), 1, bits + i);
    }
  }
}

template <int rounds>
void portable_rounds(const math::KeepRule& rule, std::int64_t first, std::int64_t blocks,
                     std::uint8_t* bits) {
  Blocks counters = splat_counter(rule.portable.counter(math::Use::dropout_upper, first));
  counters.w[0] += interleaved_lanes();
  decide<rounds>(
      rule, blocks, CountingFrom<0>{counters},
      [first](std::int64_t i) SAMEDICE_INLINE_LAMBDA { return first + i; }, bits);
}

void portable(const math::KeepRule& rule, std::int64_t first, std::int64_t blocks,
              std::uint8_t* bits) {
  (rule.portable.rounds == 7 ? portable_rounds<7> : portable_rounds<10>)(rule, first, blocks, bits);
}

template <int rounds>
void portable_list_rounds(const math::KeepRule& rule, std::int64_t base, const std::uint32_t* list,
                          std::int64_t groups, std::uint8_t* bits) {
  const Blocks shared = splat_counter(rule.portable.counter(math::Use::dropout_upper, base));
  const V64 order = interleaved_lanes();
  const auto low_word = [list](std::uint64_t i) SAMEDICE_INLINE_LAMBDA {
    return list[i / blocks_per_vector] + static_cast<std::uint32_t>(i % blocks_per_vector);
  };
  const auto counters = [=](std::uint64_t index) SAMEDICE_INLINE_LAMBDA {
    Blocks group = shared;
    group.w[0] = splat_word(list[index / blocks_per_vector]) + order;
    return group;
  };
  decide<rounds>(
      rule, groups * blocks_per_vector, counters,
      [=](std::int64_t i) SAMEDICE_INLINE_LAMBDA { return base + low_word(i); }, bits);
}

void portable_list(const math::KeepRule& rule, std::int64_t base, const std::uint32_t* list,
                   std::int64_t groups, std::uint8_t* bits) {
  (rule.portable.rounds == 7 ? portable_list_rounds<7> : portable_list_rounds<10>)(rule, base, list,
                                                                                   groups, bits);
}

// Widths 4 and 8 use whole blocks in order; at 8, a thread's two steps alternate.
void grid_whole_blocks(const math::KeepRule& rule, std::int64_t step, std::int64_t first,
                       std::int64_t threads, std::uint8_t* bits) {
  const bool two = rule.grid.width == 8;
  const math::Counter start = rule.grid.counter(first, step);
  const V64 block = interleaved_lanes();
  const V64 low = hn::Set(d64, start.low) + (block & hn::Set(d64, two ? 1 : 0));
  const V64 thread = hn::Set(d64, start.high) + (two ? hn::ShiftRight<1>(block) : block);
  const V32 limit = hn::Set(d32, rule.threshold);
  for_each_group<10>(rule.grid.seed, two ? 2 * threads : threads,
                     CountingFrom<2>{{{low, swap_halves(low), thread, hn::Zero(d64)}},
                                     static_cast<std::uint32_t>(blocks_per_vector / (two ? 2 : 1))},
                     [=](std::int64_t index, const Blocks& group) SAMEDICE_INLINE_LAMBDA {
                       const OrderedWords words = in_order(group);
                       put_bits<lanes>(bits, 4 * index, mask_bits(d32, words.first < limit));
                       put_bits<lanes>(bits, 4 * index + lanes,
                                       mask_bits(d32, words.second < limit));
                     });
}

template <int width>
void grid_parts(const math::KeepRule& rule, std::int64_t step, std::int64_t first,
                std::int64_t threads, std::uint8_t* bits, std::int64_t plane) {
  Blocks counters = splat_counter(rule.grid.counter(first, step));
  counters.w[2] += hn::Iota(d64, 0);
  const V32 limit = hn::Set(d32, rule.threshold);
  for_each_group<10>(rule.grid.seed, threads, CountingFrom<2>{counters},
                     [=](std::int64_t index, const Blocks& group) SAMEDICE_INLINE_LAMBDA {
                       if constexpr (width == 2) {
                         put_bits<lanes>(bits, 2 * index,
                                         mask_bits(d32, word_pairs(group, 0) < limit));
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

void grid(const math::KeepRule& rule, std::int64_t step, std::int64_t first, std::int64_t threads,
          std::uint8_t* bits, std::int64_t plane) {
  if (rule.grid.width == 1) return grid_parts<1>(rule, step, first, threads, bits, plane);
  if (rule.grid.width == 2) return grid_parts<2>(rule, step, first, threads, bits, plane);
  grid_whole_blocks(rule, step, first, threads, bits);
}

// ---- Applying

// Lane i is set if bit `from + i` of `bits` is.
SAMEDICE_INLINE hn::Mask<DF> lane_mask(std::uint32_t bits, std::int64_t from) {
  if constexpr (isa == Isa::avx512) {
    const std::uint64_t shifted = bits >> from;
    return hn::LoadMaskBits(df, reinterpret_cast<const std::uint8_t*>(&shifted));
  } else {
    // One broadcast then serves all 32 bits.
    const V32 lane_bit = hn::Set(d32, 1) << hn::Iota(d32, static_cast<std::uint32_t>(from));
    return hn::RebindMask(df, hn::TestBit(hn::Set(d32, bits), lane_bit));
  }
}

// Two vectors' worth of bf16, where dropped elements become +0. Even and odd elements are widened
// where they lie, which takes a third fewer instructions than putting them in order.
SAMEDICE_INLINE V32 select_bf16(const void* input, VF scale, std::uint32_t bits,
                                std::int64_t from) {
  const V32 upper = hn::Set(d32, 0xFFFF0000);
  const V32 pairs = hn::BitCast(d32, hn::LoadU(d16, static_cast<const std::uint16_t*>(input)));
  const V32 even = round_to_bf16<false>(hn::BitCast(df, hn::ShiftLeft<16>(pairs)) * scale);
  const V32 odd = round_to_bf16<false>(hn::BitCast(df, pairs & upper) * scale);
  const V16 scaled = hn::BitCast(d16, hn::OrAnd(hn::ShiftRight<16>(even), odd, upper));
  if constexpr (isa == Isa::avx512) {
    const std::uint64_t all = bits;
    return hn::BitCast(
        d32, hn::IfThenElseZero(hn::LoadMaskBits(d16, reinterpret_cast<const std::uint8_t*>(&all)),
                                scaled));
  } else {
    alignas(32) static constexpr std::uint16_t lane_bit[] = {
        1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384, 32768};
    const V16 spread = hn::Set(d16, static_cast<std::uint16_t>(bits >> from));
    return hn::BitCast(d32,
                       hn::IfThenElseZero(hn::TestBit(spread, hn::Load(d16, lane_bit)), scaled));
  }
}

// `adds` is whether the run has a bias or a residual.
template <class In, class Out, bool adds>
void apply_as(const ApplyRun& run, const std::uint8_t* bits, std::int64_t bit,
              const ApplyOptions& options) {
  constexpr std::int64_t step = 32;
  constexpr std::int64_t prefetch_distance =
      6144;  // the next tile, which arrives while its bits are drawn
  constexpr bool any_nan = !std::is_same_v<In, BFloat16>;
  const auto* input = static_cast<const In*>(run.input);
  const auto* bias = adds ? static_cast<const In*>(run.bias) : nullptr;
  const auto* residual = adds ? static_cast<const Out*>(run.residual) : nullptr;
  auto* out = static_cast<Out*>(run.out);
  const std::int64_t count = run.count;
  const bool multiplies = options.scaling.multiplies;
  const VF scale = splat(static_cast<float>(options.scaling.scale));
  const Store kind = store_kind(out, options.stream);
  bits += bit / 8;
  const auto bits_at = [bits, shift = bit % 8](std::int64_t i) SAMEDICE_INLINE_LAMBDA {
    std::uint64_t word = 0;
    std::memcpy(&word, bits + (i >> 3), sizeof word);
    return static_cast<std::uint32_t>(word >> shift);
  };
  const auto result = [=](std::int64_t i, std::int64_t n,
                          hn::Mask<DF> kept) SAMEDICE_INLINE_LAMBDA {
    VF x = load(input + i, n);
    if (bias != nullptr) x += load(bias + i, n);
    x = multiplies ? x * hn::IfThenElseZero(kept, scale) : hn::IfThenElseZero(kept, x * scale);
    return residual != nullptr ? x + load(residual + i, n) : x;
  };

  std::int64_t i = 0;
  for (; i + step <= count; i += step) {
    for (std::size_t line = 0; line < step * sizeof(In); line += 64) {
      prefetch(input + i, prefetch_distance + static_cast<std::int64_t>(line));
    }
    for (std::size_t line = 0; residual != nullptr && line < step * sizeof(Out); line += 64) {
      prefetch(residual + i, prefetch_distance + static_cast<std::int64_t>(line));
    }
    const std::uint32_t kept = bits_at(i);
#pragma GCC unroll 4
    for (std::int64_t j = 0; j < step; j += 2 * lanes) {
      if (!any_nan && std::is_same_v<In, Out> && !adds && !multiplies) {
        store_bytes(select_bf16(input + i + j, scale, kept, j), out + i + j, kind);
        continue;
      }
      const VF a = result(i + j, lanes, lane_mask(kept, j));
      const VF b = result(i + j + lanes, lanes, lane_mask(kept, j + lanes));
      store_two<any_nan>(a, b, out + i + j, kind);
    }
  }
  if (i == count) return;
  for (std::uint32_t kept = bits_at(i); i < count; i += lanes, kept >>= lanes) {
    store(result(i, count - i, lane_mask(kept, 0)), out + i, count - i);
  }
}

template <class In, class Out>
void apply(const ApplyRun& run, const std::uint8_t* bits, std::int64_t bit,
           const ApplyOptions& options) {
  const bool adds = run.bias != nullptr || run.residual != nullptr;
  (adds ? apply_as<In, Out, true> : apply_as<In, Out, false>)(run, bits, bit, options);
}

}  // namespace
}  // namespace simd

template <>
const DropoutKernels& kernels_for<DropoutKernels, simd::isa>() {
  using simd::apply;
  using F = float;
  using H = Float16;
  using B = BFloat16;
  static constexpr DropoutKernels table{simd::portable,
                                        simd::portable_list,
                                        simd::blocks_per_vector,
                                        simd::grid,
                                        {{apply<F, F>, apply<F, H>, apply<F, B>},
                                         {apply<H, F>, apply<H, H>, apply<H, B>},
                                         {apply<B, F>, apply<B, H>, apply<B, B>}}};
  return table;
}

}  // namespace samedice::cpu
