// One thread's supply of dropout decisions, by position in the stream or in a stored mask.
#pragma once

#include <cstdint>
#include <memory>

#include "cpu/bits.h"
#include "cpu/dropout.h"

namespace samedice::cpu {

class DropoutBits {
 public:
  static constexpr std::int64_t most_at_once = 3072;

  // With a `stored` mask the rule is not used.
  DropoutBits(const DropoutKernels& kernels, const math::KeepRule& rule, const std::uint8_t* stored)
      : kernels_(kernels), rule_(rule), stored_(stored) {}

  // Appends `count` decisions, from `position` on, at bit `at` of a buffer with slack. `ahead`
  // (at least count) is how many consecutive ones the caller expects to want.
  void append(std::uint8_t* to, std::int64_t at, std::int64_t position, std::int64_t count,
              std::int64_t ahead);

  // The same, but a short run may wait for flush(), to share a kernel call with those after it.
  // All runs up to then must go to one buffer, in order.
  void append_soon(std::uint8_t* to, std::int64_t at, std::int64_t position, std::int64_t count);
  void flush(std::uint8_t* to);

  bool one(std::int64_t position, std::int64_t ahead);

 private:
  void refill(std::int64_t position, std::int64_t ahead);
  bool refill_period(std::int64_t position, std::int64_t ahead);
  // `position` is a multiple of 8.
  void generate(std::int64_t position, std::int64_t count, std::uint8_t* bits) const;
  std::int64_t generate_grid(std::int64_t position, std::int64_t count, std::uint8_t* bits) const;

  const DropoutKernels& kernels_;
  const math::KeepRule& rule_;
  const std::uint8_t* stored_;

  // Decisions [window_begin_, window_end_) are at window_, which is small_ or period_.
  const std::uint8_t* window_ = nullptr;
  std::int64_t window_begin_ = 0;
  std::int64_t window_end_ = 0;
  std::uint8_t small_[most_at_once / 8 + bit_slack] = {};
  std::unique_ptr<std::uint8_t[]> period_;

  // Runs that wait, and the groups of blocks they need, which begin at base_ + groups_[i].
  struct Waiting {
    std::int64_t at, first_bit, count;
  };
  static constexpr std::int64_t most_runs = 48;
  static constexpr std::int64_t most_blocks = most_at_once / 8 + 16;
  Waiting runs_[most_runs];
  std::uint32_t groups_[most_blocks];
  std::uint8_t listed_[most_blocks + bit_slack] = {};
  std::int64_t run_count_ = 0;
  std::int64_t group_count_ = 0;
  std::int64_t base_ = 0;
  bool packed_ = true;  // whether the groups' bits fall where the runs want them
};

}  // namespace samedice::cpu
