#include "cpu/random.h"

#include "cpu/random_values.h"
#include "cpu/simd/philox.h"

namespace samedice::cpu {
namespace simd {
namespace {

template <int rounds, int counting>
void draw_as(const BlockList& list, std::uint64_t tag, std::uint32_t* words,
             Destination destination) {
  const ListedWords listed(list);
  // A group's worth at each round: a burst of prefetches would be partly dropped.
  const std::int64_t step = blocks_per_vector * destination.bytes_per_block;
  std::int64_t distance = 0;
  for_each_group(
      list.key, rounds, list.blocks,
      listed.counters<counting>({list.base.low + tag, list.base.high}),
      [=](std::int64_t index, const Blocks& group) SAMEDICE_INLINE_LAMBDA {
        const OrderedWords ordered = in_order(group);
        hn::Store(ordered.first, d32, words + 4 * index);
        hn::Store(ordered.second, d32, words + 4 * index + lanes);
      },
      Nothing(),
      [&](int round) SAMEDICE_INLINE_LAMBDA {
        if (round < 1 || round > philox_groups) return;
        prefetch(destination.first, distance);
        if (blocks_per_vector > 4) prefetch(destination.first, distance + step / 2);
        distance += step;
      });
}

void draw(const BlockList& list, std::uint64_t tag, std::uint32_t* words, Destination destination) {
  // Only the portable profiles have a choice of rounds.
  (list.counts_high   ? draw_as<10, 2>
   : list.rounds == 7 ? draw_as<7, 0>
                      : draw_as<10, 0>)(list, tag, words, destination);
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
