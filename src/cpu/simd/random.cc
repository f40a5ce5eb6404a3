#include "cpu/random.h"

#include "cpu/random_values.h"
#include "cpu/simd/philox.h"

namespace samedice::cpu {
namespace simd {
namespace {

static_assert(blocks_per_vector <= BlockList::slack);
static_assert(BlockList::capacity % (philox_groups * blocks_per_vector) == 0);

// One half of every block's counter.
class Halves {
 public:
  // Each range's last vector runs past it, and the next range overwrites the excess.
  SAMEDICE_INLINE Halves(const BlockList& list, std::uint64_t math::Counter::*half,
                         std::uint64_t tag, bool counts) {
    const V64 lane = counts ? hn::Iota(d64, 0) : hn::Zero(d64);
    const V64 step = hn::Set(d64, counts ? blocks_per_vector : 0);
    std::uint64_t* to = halves_;
    for (std::int64_t r = 0; r < list.range_count; ++r) {
      const std::int64_t blocks = list.ranges[r].blocks;
      V64 next = hn::Set(d64, list.ranges[r].first.*half + tag) + lane;
      for (std::int64_t i = 0; i < blocks; i += blocks_per_vector, next += step) {
        hn::StoreU(next, d64, to + i);
      }
      to += blocks;
    }
    hn::StoreU(lane, d64, to);
  }

  // The group that starts at this block, in the lanes that in_order() wants.
  SAMEDICE_INLINE V64 operator()(std::int64_t index) const {
    return hn::TableLookupLanes(hn::Load(d64, halves_ + index),
                                hn::IndicesFromVec(d64, interleaved_lanes()));
  }

 private:
  alignas(64) std::uint64_t halves_[BlockList::capacity + BlockList::slack];
};

template <int rounds, class High>
SAMEDICE_INLINE void draw_groups(const BlockList& list, const Halves& lows, const High& highs,
                                 std::uint32_t* words) {
  const void* destination = list.destination;
  const std::int64_t bytes = list.bytes_per_block;
  const auto counters = [&](std::int64_t index) SAMEDICE_INLINE_LAMBDA {
    const V64 low = lows(index);
    const V64 high = highs(index);
    return Blocks{{low, swap_halves(low), high, swap_halves(high)}};
  };
  for_each_group<rounds>(list.key, list.blocks, counters,
                         [=](std::int64_t index, const Blocks& group) SAMEDICE_INLINE_LAMBDA {
                           const OrderedWords ordered = in_order(group);
                           hn::Store(ordered.first, d32, words + 4 * index);
                           hn::Store(ordered.second, d32, words + 4 * index + lanes);
                           for (std::int64_t i = 0; i < blocks_per_vector; i += 4) {
                             prefetch(destination, (BlockList::capacity + index + i) * bytes);
                           }
                         });
}

template <int rounds>
void draw_portable(const BlockList& list, std::uint64_t tag, std::uint32_t* words) {
  const V64 offset = hn::Set(d64, list.ranges[0].first.high);
  draw_groups<rounds>(
      list, Halves(list, &math::Counter::low, tag, true),
      [offset](std::int64_t) SAMEDICE_INLINE_LAMBDA { return offset; }, words);
}

void draw(const BlockList& list, std::uint64_t tag, std::uint32_t* words) {
  if (!list.counts_high) {
    return (list.rounds == 7 ? draw_portable<7> : draw_portable<10>)(list, tag, words);
  }
  draw_groups<10>(list, Halves(list, &math::Counter::low, tag, false),
                  Halves(list, &math::Counter::high, 0, true), words);
}

}  // namespace
}  // namespace simd

template <>
const RandomKernels& kernels_for<RandomKernels, simd::isa>() {
  static constexpr RandomKernels table{simd::draw, random_values::values, random_values::decide,
                                       random_values::gather};
  return table;
}

}  // namespace samedice::cpu
