#include "cpu/random.h"

#include <cstring>
#include <span>

#include "cpu/random_values.h"

namespace samedice::cpu {
namespace {

void draw(const BlockList& list, std::uint64_t tag, std::uint32_t* words,
          Destination /*destination*/) {
  for (const BlockList::Range& range : std::span(list.ranges, list.range_count)) {
    for (std::uint32_t i = 0; i < range.blocks; ++i, words += 4) {
      math::Counter counter{list.base.low + tag, list.base.high};
      (list.counts_high ? counter.high : counter.low) += range.first + i;
      const math::Block block = math::philox(list.key, counter, list.rounds);
      std::memcpy(words, &block, sizeof block);
    }
  }
}

}  // namespace

template <>
const RandomKernels& kernels_for<RandomKernels, Isa::plain>() {
  static constexpr RandomKernels table{draw, random_values::values, random_values::decide,
                                       random_values::gather};
  return table;
}

}  // namespace samedice::cpu
