#include "cpu/dropout.h"

#include "cpu/simd/dropout_apply.h"
#include "cpu/simd/dropout_decide.h"

namespace samedice::cpu {
namespace simd {
namespace {

// ---- Deciding

void portable(const PortableDraw& draw) {
  decide(draw, [&](auto counters, auto emit, auto after) SAMEDICE_INLINE_LAMBDA {
    for_each_group(draw.list.key, draw.list.rounds, draw.list.blocks, counters, emit, after);
  });
}

// Inlined together, these would spill Philox's registers, and take twice the time.
template <int width, int first_word = 0>
__attribute__((noinline)) void grid_parts(const math::KeepRule& rule, math::GridPlace first,
                                          std::int64_t threads, std::uint8_t* bits,
                                          std::int64_t plane) {
  Blocks counters = splat_counter(rule.grid.counter(first.thread, first.step));
  counters.w[2] += hn::Iota(d64, 0);
  const V32 limit = hn::Set(d32, rule.threshold);
  for_each_group(rule.grid.seed, 10, threads, CountingFrom<2>{counters},
                 [=](std::int64_t index, const Blocks& group) SAMEDICE_INLINE_LAMBDA {
                   if constexpr (width == 2) {
                     const V32 pairs = word_pairs(group, first_word);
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
  if (rule.grid.width == 2) {
    return (first.word == 0 ? grid_parts<2> : grid_parts<2, 2>)(rule, first, threads, bits, plane);
  }
  decide_whole_blocks({rule, first, bits}, threads * rule.grid.width, Nothing(), Nothing());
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
  for (const Store kind = store_kind(run.out, options.stream); i + apply_step <= count;
       i += apply_step) {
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

// Calls each(i) for one round's share of the steps in `count` elements from `first` on.
template <std::int64_t count, class Each>
SAMEDICE_INLINE void share_of_round(int round, std::int64_t first, Each each) {
  constexpr std::int64_t steps = count / apply_step;
  const std::int64_t end = (round + 1) * steps / Philox::most_rounds;
#pragma GCC unroll 2
  for (std::int64_t s = round * steps / Philox::most_rounds; s < end; ++s) {
    each(first + s * apply_step);
  }
}

SAMEDICE_INLINE std::uint32_t step_bits(const std::uint8_t* bits, std::int64_t i) {
  std::uint32_t kept = 0;
  std::memcpy(&kept, bits + (i >> 3), sizeof kept);
  return kept;
}

constexpr std::int64_t blocks_at_once = philox_groups * blocks_per_vector;
static_assert(DropoutKernels::list_step % blocks_at_once == 0);

template <class T, bool adds>
void apply_and_draw_as(const ApplyRun& run, const std::uint8_t* bits, const ApplyOptions& options,
                       const PortableDraw& draw) {
  decide(draw, [&](auto counters, auto emit, auto after) SAMEDICE_INLINE_LAMBDA {
    Applier<T, T, adds> applier(run, options, false);
    Philox philox(draw.list.key, draw.list.rounds);
    const Store kind = store_kind(run.out, options.stream);
    const bool untied = std::is_same_v<T, BFloat16> && !adds && options.untied;
    const std::int64_t count = run.count;
    for (std::int64_t first = 0, all = draw.list.blocks; first < all; first += blocks_at_once) {
      const auto fetch = [&](int round) SAMEDICE_INLINE_LAMBDA {
        share_of_round<8 * blocks_at_once>(round, 8 * first,
                                           [&](std::int64_t i)
                                               SAMEDICE_INLINE_LAMBDA { applier.fetch_ahead(i); });
      };
      draw_groups<philox_groups>(philox, first, counters, emit, fetch);
      after(first);
      const auto apply_with = [&](Store known_kind, bool known_untied) SAMEDICE_INLINE_LAMBDA {
        const std::int64_t end = lesser(8 * (first + blocks_at_once), count);
        for (std::int64_t i = 8 * first; i < end; i += 2 * apply_step) {
          applier.whole(i, step_bits(bits, i), known_kind, known_untied);
          applier.whole(i + apply_step, step_bits(bits, i + apply_step), known_kind, known_untied);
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

// The usual bf16 call is bound by arithmetic, so its steps go into the slots that Philox's
// latencies leave. It has ten rounds, and a run as long as the list.
void apply_between_rounds(const ApplyRun& run, const std::uint8_t* bits,
                          const ApplyOptions& options, const PortableDraw& draw) {
  decide(draw, [&](auto counters, auto emit, auto after) SAMEDICE_INLINE_LAMBDA {
    const Applier<BFloat16, BFloat16, false> applier(run, options, false);
    Philox philox(draw.list.key, 10);
    const Store kind = store_kind(run.out, options.stream);
    const bool untied = options.untied;
    const auto step = [&](std::int64_t i) SAMEDICE_INLINE_LAMBDA {
      applier.fetch_ahead(i);
      applier.whole(i, step_bits(bits, i), kind, untied);
    };
    for (std::int64_t first = 0, all = draw.list.blocks; first < all; first += blocks_at_once) {
      draw_groups<philox_groups>(philox, first, counters, emit,
                                 [&](int round) SAMEDICE_INLINE_LAMBDA {
                                   share_of_round<8 * blocks_at_once>(round, 8 * first, step);
                                 });
      after(first);
    }
  });
}

template <class T>
void apply_and_draw(const ApplyRun& run, const std::uint8_t* bits, const ApplyOptions& options,
                    const PortableDraw& draw) {
  const bool adds = run.bias != nullptr || run.residual != nullptr;
  if (std::is_same_v<T, BFloat16> && !adds && draw.list.rounds == 10 &&
      run.count == 8 * draw.list.blocks) {
    return apply_between_rounds(run, bits, options, draw);
  }
  (adds ? apply_and_draw_as<T, true> : apply_and_draw_as<T, false>)(run, bits, options, draw);
}

template <class T>
void draw_and_apply(const ApplyRun& run, const ApplyOptions& options, const GridDraw& draw) {
  const Applier<T, T, false> applier(run, options, options.scaling.multiplies);
  const Store kind = store_kind(run.out, options.stream);
  std::int64_t next = 0;
  decide_whole_blocks(
      draw, run.count,
      [&](std::int64_t i, auto a, auto b) SAMEDICE_INLINE_LAMBDA {
        applier.two(i, a, b, kind);
        next = i + 2 * lanes;
      },
      [&](int round) SAMEDICE_INLINE_LAMBDA {
        share_of_round<4 * blocks_at_once>(
            round, next, [&](std::int64_t i) SAMEDICE_INLINE_LAMBDA { applier.fetch_ahead(i); });
      });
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
      {simd::apply_and_draw<F>, simd::apply_and_draw<H>, simd::apply_and_draw<B>},
      {simd::draw_and_apply<F>, simd::draw_and_apply<H>, simd::draw_and_apply<B>}};
  return table;
}

}  // namespace samedice::cpu
