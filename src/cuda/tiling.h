// How dropout and the distributions share a tensor out. Elements are numbered by a walk in the
// order of the output's memory. A lane owns a piece of 32 neighbours, whose decisions fill one mask
// word, and a warp owns a tile of 32 pieces.
#pragma once

#include <algorithm>
#include <cstdint>

#include "cuda/packet.h"
#include "cuda/queue.h"
#include "cuda/strided.h"
#include "cuda/tuning.h"

namespace samedice::cuda {

inline constexpr int piece_size = 32;

// Elements [index + begin, index + end) of a walk. The rest of the piece lies outside the tensor.
struct Piece {
  std::int64_t index;
  int begin, end;

  SAMEDICE_DEVICE bool empty() const { return begin >= end; }
  // A bit for each of its elements.
  SAMEDICE_DEVICE std::uint32_t bits() const {
    return empty() ? 0 : ~0u >> (piece_size - (end - begin)) << begin;
  }
};

// Where a walk's elements are in one tensor or stream, as runs along the innermost axis.
class Runs {
 public:
  struct Place {
    std::int64_t offset;
    std::int64_t before, left;  // elements of its run; `left` includes this one
  };

  Runs() = default;
  explicit Runs(plan::Axes<1> axes)
      : length_(axes.inner().size), stride_(axes.inner().strides[0]), single_(--axes.rank == 0) {
    if (!single_) starts_ = Walk(axes);
  }

  SAMEDICE_INLINE std::int64_t stride() const { return stride_; }
  bool single() const { return single_; }

  SAMEDICE_DEVICE Place at(std::int64_t index) const {
    std::int64_t start = 0;
    if (!single_) {
      const std::int64_t run = length_.quotient(index);
      index -= run * length_.value();
      start = starts_.offsets(run).of[0];
    }
    return {start + index * stride_, index, length_.value() - index};
  }

 private:
  Divisor length_;
  std::int64_t stride_ = 1;
  bool single_ = true;
  Walk<1> starts_;
};

// Which pieces make a tile. They are chosen so that a Philox block serves one tile only.
class Tiling {
 public:
  enum class Kind : std::uint8_t {
    flat,     // one after another
    turns,    // 256 threads of a replayed GPU, in each of four turns that they take one element
    patches,  // 32 x 32 of the walk folded into a matrix, whose columns are runs of the stream
  };
  static constexpr int turn_threads = 256;

  // What packets ask of the output: pieces that start `lead` before a multiple of `grain`.
  struct Alignment {
    int grain, lead;

    static Alignment of(const View& out) {
      const auto bytes = static_cast<int>(size_of(out.dtype));
      return {16 / bytes, misalignment(static_cast<const char*>(out.data)) / bytes};
    }
  };

  // For a stream that starts at `first`. `threads` is 0 unless it is dealt an element a turn.
  static Tiling choose(const plan::Axes<1>& positions, std::int64_t first, std::int64_t threads,
                       Alignment out) {
    const std::int64_t count = positions.count();
    const std::int64_t inner = positions.inner().strides[0];
    Tiling tiling;
    tiling.count_ = count;
    if (threads > 0 && positions.rank == 1 && inner == 1 && count + turn_threads > threads &&
        first % out.grain == out.lead) {
      tiling.kind_ = Kind::turns;
      tiling.width_ = threads;
      tiling.lead_ = first % (4 * threads);
      tiling.height_ = first / (4 * threads);
      return tiling.in_rows(math::ceil_div(tiling.lead_ + count, 4 * threads),
                            threads / turn_threads);
    }
    std::int64_t width = positions.inner().size;
    for (int k = positions.rank - 2; k >= 0 && inner > 1; width *= positions.axis[k--].size) {
      if (positions.axis[k].strides[0] != 1) continue;
      // A narrower patch wastes more lanes than it saves blocks.
      if (width < piece_size / 2 || width % out.grain != 0 || out.lead != 0) break;
      tiling.kind_ = Kind::patches;
      tiling.width_ = width;
      tiling.height_ = count / width;
      return tiling.in_rows(math::ceil_div<std::int64_t>(tiling.height_, warp_lanes),
                            math::ceil_div<std::int64_t>(width, piece_size));
    }
    tiling.lead_ = out.lead;
    return tiling.in_rows(math::ceil_div<std::int64_t>(out.lead + count, warp_lanes * piece_size),
                          1);
  }

  SAMEDICE_INLINE Kind kind() const { return kind_; }
  SAMEDICE_INLINE std::int64_t count() const { return count_; }

  // For patches: the walk that numbers the elements of crossing().
  template <int N>
  plan::Axes<N> crosswise(plan::Axes<N> walk) const {
    int k = walk.rank;
    for (std::int64_t width = 1; width < width_;) width *= walk.axis[--k].size;
    std::rotate(walk.axis.begin(), walk.axis.begin() + k, walk.axis.begin() + walk.rank);
    return walk;
  }

  // Whether every piece, or every crossing, is one word of a mask that has these positions.
  bool fills_words(const plan::Axes<1>& mask, bool crossings) const {
    const std::int64_t shift = crossings ? height_ : kind_ == Kind::patches ? width_ : lead_;
    return mask.inner().strides[0] == 1 && shift % piece_size == 0 &&
           (mask.rank == 1 || mask.inner().size % piece_size == 0);
  }

  // A warp a tile, each with so much shared memory.
  Grid grid(int warp_bytes) const {
    const int warps = std::min(tuning().threads_up_to(most_threads) / warp_lanes,
                               48 * 1024 / std::max(warp_bytes, 1));
    return {math::ceil_div<std::int64_t>(tiles_, warps), warps * warp_lanes, warps * warp_bytes};
  }
  static constexpr int most_threads = 128;

  // The calling warp's. One past the last has only empty pieces.
  struct Tile {
    std::int64_t row, column;
  };
  SAMEDICE_DEVICE Tile tile() const {
    const std::int64_t number = warp_number();
    if (kind_ == Kind::flat) return {number, 0};
    const std::int64_t row = columns_.quotient(number);
    return {row, number - row * columns_.value()};
  }

  SAMEDICE_DEVICE Piece piece(Tile tile) const {
    const int lane = lane_index();
    if (kind_ == Kind::patches) return patch_piece(tile.row, height_, tile.column, width_);
    std::int64_t index = (tile.row * warp_lanes + lane) * piece_size;
    if (kind_ == Kind::turns) {
      index = (4 * tile.row + lane / 8) * width_ + first_thread(tile) + lane % 8 * piece_size;
    }
    index -= lead_;
    return {index, clamped(-index), clamped(count_ - index)};
  }

  // For patches: the column that holds element `lane` of every piece.
  SAMEDICE_DEVICE Piece crossing(Tile tile) const {
    return patch_piece(tile.column, width_, tile.row, height_);
  }

  // For turns.
  SAMEDICE_DEVICE std::int64_t first_thread(Tile tile) const { return tile.column * turn_threads; }
  SAMEDICE_DEVICE std::int64_t first_turn(Tile tile) const { return 4 * (height_ + tile.row); }

  SAMEDICE_DEVICE static int lane_index() { return thread_index() & (warp_lanes - 1); }
  SAMEDICE_DEVICE static int warp_index() { return thread_index() >> 5; }
  SAMEDICE_DEVICE static std::int64_t warp_number() {
    return std::int64_t{block_index()} * (block_threads() >> 5) + warp_index();
  }

 private:
  Tiling in_rows(std::int64_t rows, std::int64_t columns) {
    tiles_ = rows * columns;
    columns_ = Divisor(columns);
    return *this;
  }

  SAMEDICE_DEVICE static int clamped(std::int64_t n) {
    return n < 0 ? 0 : n > piece_size ? piece_size : static_cast<int>(n);
  }

  SAMEDICE_DEVICE static Piece patch_piece(std::int64_t down, std::int64_t height,
                                           std::int64_t along, std::int64_t width) {
    const std::int64_t line = down * warp_lanes + lane_index();
    return {line * width + along * piece_size, 0,
            line < height ? clamped(width - along * piece_size) : 0};
  }

  Kind kind_ = Kind::flat;
  std::int64_t count_ = 0, tiles_ = 0;
  std::int64_t lead_ = 0;  // how far before the tensor the first piece starts
  // Patches: the matrix. Turns: the threads, and the fours of turns that come before the tensor.
  std::int64_t width_ = 0, height_ = 0;
  Divisor columns_;  // of tiles
};

}  // namespace samedice::cuda
