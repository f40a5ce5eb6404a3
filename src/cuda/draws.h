// What every kernel that draws Philox blocks needs.
#pragma once

#include <cstdint>

#include "cuda/tiling.h"
#include "math/grid_stream.h"
#include "math/philox.h"

namespace samedice::cuda {

struct PhiloxOps : math::WordOps {
  SAMEDICE_DEVICE static void multiply(std::uint32_t a, std::uint32_t b, std::uint32_t& high,
                                       std::uint32_t& low) {
    multiply_wide(a, b, high, low);
  }
};

// math::philox for 7 or 10 rounds, which unroll.
SAMEDICE_DEVICE math::Block philox_block(std::uint64_t key, math::Counter counter,
                                         int rounds = 10) {
  math::Block block = counter.words();
  SAMEDICE_UNROLL
  for (int round = 0; round < 10; ++round) {
    if (round == 7 && rounds == 7) break;
    const math::RoundKey k = math::round_key(key, round);
    block = math::philox_round<PhiloxOps>(block, k.k0, k.k1);
  }
  return block;
}

SAMEDICE_DEVICE math::Block grid_block(const math::GridStream& stream, math::GridPlace place) {
  return philox_block(stream.seed, stream.counter(place.thread, place.step));
}

// A call's seed and offset, which Cuda::random_state may change.
struct Seeding {
  std::uint64_t seed, offset;
  const std::uint64_t* state;

  SAMEDICE_DEVICE Seeding current() const {
    if (state == nullptr) return *this;
    return {load_cached(state), offset + load_cached(state + 1), nullptr};
  }
  // The host refuses such an offset for a replayed GPU, but cannot see one in device memory.
  SAMEDICE_DEVICE bool splits_a_block() const { return offset % 4 != 0; }
};

// Where a tiling's elements are in the random stream, or in a mask.
struct StreamPositions {
  Runs runs;
  std::int64_t first = 0;
  bool crossed = false;  // whether `runs` numbers the tile's crossings instead of its pieces

  StreamPositions() = default;
  // `walk` has not been joined.
  StreamPositions(const Tiling& tiling, const plan::Axes<1>& walk, std::int64_t start, bool cross)
      : runs((cross ? tiling.crosswise(walk) : walk).joined<0>()), first(start), crossed(cross) {}

  // Calls visit(position, element, count) for the parts of a piece, whose positions are neighbours
  // or all the same. It returns how many of the `count` it has dealt with.
  template <class Visit>
  SAMEDICE_DEVICE void for_each_run(const Piece& piece, const Visit& visit) const {
    SAMEDICE_UNROLL_BY(1)
    for (int element = piece.begin; element < piece.end;) {
      const Runs::Place place = runs.at(piece.index + element);
      const int wanted = runs.stride() > 1 ? 1 : piece.end - element;
      element += visit(static_cast<std::uint64_t>(first + place.offset), element,
                       place.left < wanted ? static_cast<int>(place.left) : wanted);
    }
  }
};

// One tensor of several, with its axes not joined.
template <int N>
plan::Axes<1> only(const plan::Axes<N>& walk, int tensor) {
  plan::Axes<1> result;
  for (; result.rank < walk.rank; ++result.rank) {
    const auto& axis = walk.axis[result.rank];
    result.axis[result.rank] = {axis.size, {axis.strides[tensor]}};
  }
  return result;
}

}  // namespace samedice::cuda
