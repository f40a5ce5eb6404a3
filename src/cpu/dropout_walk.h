// Delivers dropout's decisions in the order in which a destination lies in memory.
#pragma once

#include <algorithm>
#include <cstdint>

#include "cpu/axes.h"
#include "cpu/dropout_bits.h"
#include "cpu/parallel.h"
#include "cpu/stores.h"

namespace samedice::cpu {

// `positions` walks the elements in the destination's order, and gives their places in the stream.
// consume(begin, count, bits) gets the decisions of elements [begin, begin + count) of that walk,
// in a buffer with slack, from several threads at once.
class DropoutWalk {
 public:
  // Small enough that the loads started for one tile are still in flight while the next is drawn.
  // A multiple of every instruction set's step.
  static constexpr std::int64_t tile = 1536;

  DropoutWalk(const math::KeepRule& rule, const std::uint8_t* stored, std::int64_t first,
              const Axes<1>& positions)
      : kernels_(active_kernels<DropoutKernels>()),
        rule_(rule),
        stored_(stored),
        first_(first),
        positions_(positions),
        count_(positions.count()) {
    if (positions.inner().strides[0] <= 1) return;
    for (int k = 0; k < positions.rank; ++k) {
      if (positions.axis[k].strides[0] == 1) across_ = k;
    }
  }

  // Whether every `begin` is a multiple of `tile`.
  bool in_order() const { return across_ < 0; }

  template <class Consume>
  void run(const Consume& consume) const {
    if (in_order()) {
      in_parallel(math::ceil_div(count_, tile), [&](DropoutBits& source, auto begin, auto end) {
        straight(source, begin * tile, std::min(end * tile, count_), consume);
      });
      return;
    }
    Axes<1> columns;
    for (int k = across_ + 1; k < positions_.rank; ++k) {
      columns.axis[columns.rank++] = positions_.axis[k];
    }
    const std::int64_t height = positions_.axis[across_].size;
    const std::int64_t width = columns.count();
    const std::int64_t down = math::ceil_div(height, patch_rows);
    const std::int64_t along = math::ceil_div(width, patch_columns);
    in_parallel(count_ / (height * width) * down * along,
                [&](DropoutBits& source, auto begin, auto end) {
                  for (std::int64_t i = begin; i < end; ++i) {
                    const std::int64_t row = i / along % down * patch_rows;
                    const std::int64_t column = i % along * patch_columns;
                    const Patch patch{(i / along / down * height + row) * width, column,
                                      std::min(patch_rows, height - row),
                                      std::min(patch_columns, width - column)};
                    transposed(source, columns, patch, consume);
                  }
                });
  }

 private:
  static constexpr std::int64_t patch_rows = 256;
  static constexpr std::int64_t patch_columns = 1024;
  static_assert(2 * tile <= DropoutBits::most_at_once && patch_columns <= tile);

  struct Patch {
    std::int64_t row_start;  // where its first row begins in the walk
    std::int64_t column, rows, columns;
  };

  template <class Body>
  void in_parallel(std::int64_t pieces, const Body& body) const {
    parallel_for(pieces, threads_for(count_, 1 << 14), Schedule::even,
                 [&](int, std::int64_t begin, std::int64_t end) {
                   DropoutBits source(kernels_, rule_, stored_);
                   body(source, begin, end);
                   finish_streaming();
                 });
  }

  template <class Consume>
  void straight(DropoutBits& source, std::int64_t begin, std::int64_t end,
                const Consume& consume) const {
    const std::int64_t stride = positions_.inner().strides[0];
    const std::int64_t run_length = positions_.inner().size;
    if (stride == 1 && positions_.rank > 1 && run_length < 2 * tile)
      return whole_runs(source, begin, end, consume);
    // Under a shared inner axis, the next run usually wants the next position.
    const bool next_follows =
        positions_.rank > 1 && positions_.axis[positions_.rank - 2].strides[0] == 1;
    const std::int64_t shared_run = next_follows ? positions_.axis[positions_.rank - 2].size : 1;
    alignas(64) std::uint8_t bits[tile / 8 + bit_slack] = {};
    for (; begin < end; begin += tile) {
      const std::int64_t count = std::min(tile, end - begin);
      positions_.for_each_run(begin, count, [&](auto at, std::int64_t done, std::int64_t length) {
        const std::int64_t position = first_ + at[0];
        const std::int64_t index = begin + done;
        if (stride == 1) {
          const std::int64_t left =
              positions_.rank == 1 ? end - index : run_length - index % run_length;
          source.append(bits, done, position, length, left);
        } else if (stride == 0) {
          const std::int64_t left = shared_run - index / run_length % shared_run;
          append_same(bits, done, source.one(position, left), length);
        } else {
          for (std::int64_t i = 0; i < length; ++i)
            source.append_soon(bits, done + i, position + i * stride, 1);
        }
      });
      source.flush(bits);
      consume(begin, count, bits);
    }
  }

  // For a shard's short rows. One that a tile cuts is still drawn whole, and its end is kept for
  // the next tile: equal runs waste fewer lanes, and their loops are predicted.
  template <class Consume>
  void whole_runs(DropoutBits& source, std::int64_t begin, std::int64_t end,
                  const Consume& consume) const {
    const std::int64_t run_length = positions_.inner().size;
    alignas(64) std::uint8_t bits[3 * tile / 8 + 2 * bit_slack] = {};
    std::int64_t boundary = begin / run_length * run_length;
    for (std::int64_t drawn = begin; begin < end; begin += tile) {
      const std::int64_t count = std::min(tile, end - begin);
      while (boundary < begin + count) boundary += run_length;
      const std::int64_t stop = std::min(end, boundary);
      positions_.for_each_run(
          drawn, stop - drawn, [&](auto at, std::int64_t done, std::int64_t length) {
            source.append_soon(bits, drawn - begin + done, first_ + at[0], length);
          });
      source.flush(bits);
      drawn = stop;
      consume(begin, count, bits);
      for (std::int64_t kept = 0; 8 * kept < drawn - begin - count; kept += 64) {
        std::memcpy(bits + kept, bits + tile / 8 + kept, 64);
      }
    }
  }

  // The stream runs down the patch's columns, and the destination along its rows.
  template <class Consume>
  void transposed(DropoutBits& source, const Axes<1>& columns, const Patch& patch,
                  const Consume& consume) const {
    std::uint64_t rows[patch_rows + 1][patch_columns / 64 + 1];  // the last is slack
    const std::int64_t corner = first_ + positions_.offsets(patch.row_start)[0];
    const std::int64_t step = columns.inner().strides[0];
    for (std::int64_t group = 0; group * 64 < patch.columns; ++group) {
      std::uint64_t squares[patch_rows / 64][64] = {};
      std::uint8_t column[patch_rows / 8 + bit_slack] = {};
      columns.for_each_run(
          patch.column + group * 64, std::min<std::int64_t>(64, patch.columns - group * 64),
          [&](auto at, std::int64_t done, std::int64_t length) {
            for (std::int64_t i = 0; i < length; ++i) {
              const std::int64_t ahead = step == patch.rows ? (length - i) * step : patch.rows;
              source.append(column, 0, corner + at[0] + i * step, patch.rows, ahead);
              for (std::int64_t s = 0; s * 64 < patch.rows; ++s) {
                squares[s][done + i] = load_word(column + 8 * s);
              }
            }
          });
      for (std::int64_t s = 0; s * 64 < patch.rows; ++s) {
        transpose_bits(squares[s]);
        for (int r = 0; r < 64; ++r) {
          rows[s * 64 + r][group] = squares[s][r];
          rows[s * 64 + r][group + 1] = 0;
        }
      }
    }

    // Whole rows follow each other in the destination, so short ones go out several at a time.
    const std::int64_t width = columns.count();
    const std::int64_t together = patch.columns == width ? tile / width : 1;
    std::uint8_t bits[tile / 8 + bit_slack] = {};
    for (std::int64_t row = 0; row < patch.rows; row += together) {
      const std::int64_t count = std::min(together, patch.rows - row);
      for (std::int64_t r = 0; r < count; ++r) {
        append_bits(bits, r * width, reinterpret_cast<const std::uint8_t*>(rows[row + r]), 0,
                    patch.columns);
      }
      consume(patch.row_start + row * width + patch.column, count * patch.columns, bits);
    }
  }

  const DropoutKernels& kernels_;
  const math::KeepRule& rule_;
  const std::uint8_t* stored_;
  std::int64_t first_;
  Axes<1> positions_;
  std::int64_t count_;
  int across_ = -1;  // the outer axis along which the stream runs, if the inner one is not
};

}  // namespace samedice::cpu
