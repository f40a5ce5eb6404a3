#pragma once

#include <cstdint>

#include "cpu/block_list.h"
#include "cpu/dispatch.h"
#include "plan/random.h"

namespace samedice::cpu {

// Memory to fetch while a list is drawn: where its values, or the next list's, will go.
struct Destination {
  const void* first;
  std::int64_t bytes_per_block;
};

// The most blocks that are drawn at once.
inline constexpr std::int64_t tile_blocks = 384;

// The words of a list's blocks, in order, for each use.
struct WordTile {
  alignas(
      64) std::uint32_t use[plan::Distribution::most_words][4 * (tile_blocks + BlockList::slack)];
};

// The same from one word on.
struct TileWords {
  const std::uint32_t* use[plan::Distribution::most_words];
};

struct RandomKernels {
  // `tag` is added to the lower half of every counter.
  void (*draw)(const BlockList& list, std::uint64_t tag, std::uint32_t* words,
               Destination destination);
  // Writes `count` values. Normal ones come in pairs, so they take whole blocks.
  void (*values)(const plan::Distribution& distribution, const TileWords& tile, std::int64_t count,
                 void* out);
  // Replaces each word by 0 where it gives a 1 at its own probability, and by 1 elsewhere.
  void (*decide)(const plan::Distribution& distribution, DType p_type, const void* p,
                 std::int64_t count, std::uint32_t* words);
  // Copies elements of `bytes` each that lie `stride` (2 or 4) apart to a contiguous run.
  void (*gather)(const void* from, std::int64_t stride, std::int64_t bytes, std::int64_t count,
                 void* out);
};
SAMEDICE_DECLARE_KERNELS(RandomKernels);

void random(const plan::Random& plan);

// The first element that is not in [0, 1], if there is one.
std::optional<double> bad_probability(const ConstView& p);

}  // namespace samedice::cpu
