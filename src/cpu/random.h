#pragma once

#include <cstdint>

#include "cpu/dispatch.h"
#include "math/philox.h"
#include "plan/random.h"

namespace samedice::cpu {

// Philox blocks that are drawn together. They need not be neighbours, so the short rows of a shard
// fill vectors as well as one long row does.
struct BlockList {
  static constexpr std::int64_t capacity = 192;
  // Kernels work in whole vectors, and may run this many blocks past the last.
  static constexpr std::int64_t slack = 8;

  struct Range {
    math::Counter first;
    std::int64_t blocks;
  };
  std::uint64_t key = 0;
  int rounds = 10;
  // Which half of the counter grows within a range: the high one in a GPU's 10 rounds, or else the
  // low one, and then all ranges have the same high half.
  bool counts_high = false;
  // Where the values go. Those of the next list probably follow, so that memory is fetched
  // meanwhile.
  const void* destination = nullptr;
  std::int64_t bytes_per_block = 0;
  std::int64_t blocks = 0;
  std::int64_t range_count = 0;
  Range ranges[capacity];
};

// The words of a list's blocks, in order, for each use.
struct WordTile {
  alignas(64) std::uint32_t
      use[plan::Distribution::most_words][4 * (BlockList::capacity + BlockList::slack)];
};

// The same from one word on.
struct TileWords {
  const std::uint32_t* use[plan::Distribution::most_words];
};

struct RandomKernels {
  // `tag` is added to the lower half of every counter.
  void (*draw)(const BlockList& list, std::uint64_t tag, std::uint32_t* words);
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
