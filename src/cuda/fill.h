// Fills a tile in shared memory with numbers, four to a Philox block.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/draws.h"
#include "cuda/tile.h"

namespace samedice::cuda {

template <class T>
struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) Four {
  T of[4];
};

// value(0) to value(3)
template <class Value>
SAMEDICE_DEVICE auto four(const Value& value) {
  return Four<decltype(value(0))>{{value(0), value(1), value(2), value(3)}};
}

// Places in shared memory, `step` bytes apart.
struct Line {
  std::byte* start;
  int step;

  // Value i goes to place first + i, if that is in [begin, end).
  template <class T>
  SAMEDICE_DEVICE void put(const Four<T>& values, int first, int begin, int end) const {
    SAMEDICE_UNROLL
    for (int i = 0; i < 4; ++i) {
      const int offset = (first + i) * step;
      if (first + i >= begin && first + i < end) {
        *reinterpret_cast<T*>(start + offset) = values.of[i];
      }
    }
  }
};

struct Fill {
  Tiling tiling;
  StreamPositions positions;
  Operand out;

  // The tensors of `walk` are the stream and the output, in the output's order.
  template <int N>
  Fill(const plan::Axes<N>& walk, std::int64_t first, std::int64_t threads, const View& view)
      : tiling(
            Tiling::choose(walk.template joined<0>(), first, threads, Tiling::Alignment::of(view))),
        positions(tiling, only(walk, 0), first, tiling.kind() == Tiling::Kind::patches),
        out(view, walk.template joined<1>(), view, 0) {}

  // The lane's piece or crossing, whichever follows the stream, and its place in `shared`.
  SAMEDICE_DEVICE Piece share(Tiling::Tile tile) const {
    return positions.crossed ? tiling.crossing(tile) : tiling.piece(tile);
  }
  SAMEDICE_DEVICE Line line(SharedTile shared) const {
    const int lane = Tiling::lane_index();
    return positions.crossed ? Line{shared.at(0, lane), shared.pitch()}
                             : Line{shared.at(lane), shared.element_bytes};
  }

  // Position i of the stream gets value i % 4 of draw(i / 4).
  template <class Draw>
  SAMEDICE_DEVICE void in_order(Tiling::Tile tile, SharedTile shared, const Draw& draw) const {
    const Line to = line(shared);
    positions.for_each_run(share(tile), [&](std::uint64_t position, int begin, int count) {
      const int end = begin + count;
      const bool whole = !positions.crossed && (position | begin | end) % 4 == 0;
      std::uint64_t block = position / 4;
      SAMEDICE_UNROLL_BY(1)
      for (int first = begin - static_cast<int>(position % 4); first < end; first += 4) {
        auto values = draw(block++);
        if (whole) {
          *reinterpret_cast<decltype(values)*>(to.start + first * sizeof values.of[0]) = values;
        } else {
          to.put(values, first, begin, end);
        }
      }
      return count;
    });
  }
};

}  // namespace samedice::cuda
