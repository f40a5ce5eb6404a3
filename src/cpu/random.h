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

// Part of a run: where its first value is in the tile, the output and the probabilities.
struct Piece {
  std::int64_t value, out, p, length;
};

// Where some of a tile's `count` values go. Each piece is contiguous.
struct Placement {
  std::int64_t count;
  void* out;
  const Piece* pieces;
  std::int64_t piece_count;
};

struct RandomKernels {
  // `tag` is added to the lower half of every counter.
  void (*draw)(const BlockList& list, std::uint64_t tag, std::uint32_t* words,
               Destination destination);
  void (*values)(const plan::Distribution& distribution, const WordTile& tile, const Placement& to);
  // Replaces each word by 0 where it gives a 1 at its own probability, and by 1 elsewhere.
  void (*decide)(const plan::Distribution& distribution, DType p_type, const void* p,
                 std::int64_t count, std::uint32_t* words);
  // Copies elements of `bytes` each that lie `stride` (2 or 4) apart to a contiguous run.
  void (*gather)(const void* from, std::int64_t stride, std::int64_t bytes, std::int64_t count,
                 void* out);
};
SAMEDICE_DECLARE_KERNELS(RandomKernels);

void random(const plan::Random& plan);

// Writes, in row-major order, the block of the plan's output that has this origin and shape.
void random_block(const plan::Random& plan, const Dims& origin, const Dims& shape, void* out);

// The first element that is not in [0, 1], if there is one.
std::optional<double> bad_probability(const ConstView& p);

}  // namespace samedice::cpu
