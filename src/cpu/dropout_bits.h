// One thread's supply of dropout decisions, by position in the stream or in a stored mask.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include "cpu/axes.h"
#include "cpu/bits.h"
#include "cpu/dropout.h"
#include "cpu/stream_rows.h"

namespace samedice::cpu {

// Runs of portable decisions that wait to be drawn together.
class ListedBits {
 public:
  ListedBits(const math::PortableStream& stream, std::int64_t most_blocks) : stream_(stream) {
    list_.limit = most_blocks;
    list_.key = stream.seed;
    list_.rounds = stream.rounds;
  }

  // Lists the decisions of elements [begin, end) of a walk that starts at position `first`.
  // flush() is called for room and at the end, and must call draw().
  template <class Flush>
  void add(const Axes<1>& positions, std::int64_t first, std::int64_t begin, std::int64_t end,
           const Flush& flush) {
    for_each_stream_rows(positions, begin, end, [&](StreamRows<1> rows) {
      while (rows.count > 0) {
        add_row(first + rows.at[0], rows.length, flush);
        rows.skip(1);
        Run* next = runs_ + list_.range_count;
        const std::int64_t added = list_.add_rows<3>(
            first + rows.at[0], rows.length, rows.step[0], rows.count, [&](std::int64_t bit) {
              *next++ = {static_cast<std::int32_t>(bit), static_cast<std::int32_t>(rows.length)};
            });
        count_ += added * rows.length;
        rows.skip(added);
      }
    });
    flush();
  }

  // Appends what is listed at bit `at` of a buffer with slack, and returns how many bits that was.
  // kernel(list, bytes) draws them.
  template <class Kernel>
  std::int64_t draw(std::uint8_t* to, std::int64_t at, const Kernel& kernel) {
    if (list_.blocks == 0) return 0;
    const Run last = runs_[list_.range_count - 1];
    if (at % 8 == 0 && last.first_bit + last.count == count_) {
      kernel(list_, to + at / 8);
    } else {
      alignas(64) std::uint8_t drawn[BlockList::capacity + bit_slack];
      std::memset(drawn + list_.blocks, 0, bit_slack);
      kernel(list_, drawn);
      for (const Run& run : std::span(runs_, list_.range_count)) {
        append_bits(to, at, drawn, run.first_bit, run.count);
        at += run.count;
      }
    }
    list_.clear();
    return std::exchange(count_, 0);
  }

 private:
  // Where a range's decisions are among the bits of the whole list.
  struct Run {
    std::int32_t first_bit, count;
  };

  template <class Flush>
  void add_row(std::int64_t position, std::int64_t count, const Flush& flush) {
    while (count > 0) {
      const std::int64_t skip = position & 7;
      const std::int64_t range = list_.range_count;
      const std::int64_t blocks = list_.add(
          stream_.counter(math::Use::dropout_upper, position >> 3), (skip + count + 7) >> 3);
      if (blocks == 0) {
        flush();
        continue;
      }
      const std::int64_t taken = std::min(count, 8 * blocks - skip);
      runs_[range] = {static_cast<std::int32_t>(8 * (list_.blocks - blocks) + skip),
                      static_cast<std::int32_t>(taken)};
      count_ += taken;
      position += taken;
      count -= taken;
    }
  }

  math::PortableStream stream_;
  BlockList list_;
  Run runs_[BlockList::most_ranges];
  std::int64_t count_ = 0;
};

class DropoutBits {
 public:
  // With a `stored` mask the rule is not used.
  DropoutBits(const DropoutKernels& kernels, const math::KeepRule& rule,
              std::span<const std::uint8_t> stored)
      : kernels_(kernels),
        whole_(rule),
        rule_(rule),
        stored_(stored),
        launch_{0, stored.empty() && rule.launches.split() ? 0 : INT64_MAX, 0, 0} {}

  // Appends `count` decisions, from `position` on, at bit `at` of a buffer with slack. `ahead`
  // (at least count) is how many consecutive ones the caller expects to want.
  void append(std::uint8_t* to, std::int64_t at, std::int64_t position, std::int64_t count,
              std::int64_t ahead);

  // Fills a buffer with slack with the decisions of elements [begin, end) of a walk.
  void read(std::uint8_t* to, const Axes<1>& positions, std::int64_t first, std::int64_t begin,
            std::int64_t end);

  bool one(std::int64_t position, std::int64_t ahead);

 private:
  static constexpr std::int64_t most_at_once = 3072;

  // Returns the position within its launch. The functions below take such positions.
  std::int64_t enter_launch(std::int64_t position);
  void append_in_launch(std::uint8_t* to, std::int64_t at, std::int64_t position,
                        std::int64_t count, std::int64_t ahead);
  void refill(std::int64_t position, std::int64_t ahead);
  bool refill_period(std::int64_t position, std::int64_t ahead);
  void read_portable(std::uint8_t* to, const Axes<1>& positions, std::int64_t first,
                     std::int64_t begin, std::int64_t end) const;
  // `position` is a multiple of 8.
  void generate(std::int64_t position, std::int64_t count, std::uint8_t* bits) const;
  std::int64_t generate_grid(std::int64_t position, std::int64_t count, std::uint8_t* bits) const;

  const DropoutKernels& kernels_;
  const math::KeepRule& whole_;
  math::KeepRule rule_;  // within launch_
  std::span<const std::uint8_t> stored_;
  math::GridLaunch launch_;

  // Decisions [window_begin_, window_end_) are at window_, which is small_ or period_.
  const std::uint8_t* window_ = nullptr;
  std::int64_t window_begin_ = 0;
  std::int64_t window_end_ = 0;
  std::uint8_t small_[most_at_once / 8 + bit_slack] = {};
  std::unique_ptr<std::uint8_t[]> period_;
};

}  // namespace samedice::cpu
