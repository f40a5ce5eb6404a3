#include "cpu/random.h"

#include "cpu/random_values.h"
#include "cpu/simd/philox.h"

namespace samedice::cpu {
namespace simd {
namespace {

template <int counting>
void draw_as(const BlockList& list, std::uint64_t tag, std::uint32_t* words,
             Destination destination) {
  const ListedWords listed(list);
  for_each_group(list.key, list.rounds, list.blocks,
                 listed.counters<counting>({list.base.low + tag, list.base.high}),
                 [=](std::int64_t index, const Blocks& group) SAMEDICE_INLINE_LAMBDA {
                   const OrderedWords ordered = in_order(group);
                   hn::Store(ordered.first, d32, words + 4 * index);
                   hn::Store(ordered.second, d32, words + 4 * index + lanes);
                   for (std::int64_t i = 0; i < blocks_per_vector; i += 4) {
                     prefetch(destination.first, (index + i) * destination.bytes_per_block);
                   }
                 });
}

void draw(const BlockList& list, std::uint64_t tag, std::uint32_t* words, Destination destination) {
  (list.counts_high ? draw_as<2> : draw_as<0>)(list, tag, words, destination);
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
