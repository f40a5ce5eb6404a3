#include "cpu/random.h"

#include <cstring>

#include "cpu/random_values.h"

namespace samedice::cpu {
namespace {

void draw(const BlockList& list, std::uint64_t tag, std::uint32_t* words) {
  for (std::int64_t r = 0; r < list.range_count; ++r) {
    math::Counter counter = list.ranges[r].first;
    counter.low += tag;
    for (std::int64_t i = 0; i < list.ranges[r].blocks; ++i, words += 4) {
      const math::Block block = math::philox(list.key, counter, list.rounds);
      std::memcpy(words, &block, sizeof block);
      ++(list.counts_high ? counter.high : counter.low);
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
