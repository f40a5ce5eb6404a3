// Where the losses and token statistics keep their partial results.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "math/inline.h"
#include "samedice/cross_entropy.h"

namespace samedice::cuda {

// What is summed over the rows: first in each block, and then over the blocks.
enum Tally : std::uint8_t { tally_loss, tally_z_loss, tally_weight, tally_count, tally_bad };
inline constexpr int tally_kinds = 5;

// The sizes depend on the shape alone, so that a caller can ask before it has a device.
struct Workspace {
  static constexpr std::int64_t most_target_blocks = 256;
  // A row that does not fit on chip is cut into parts of at least this many classes.
  static constexpr std::int64_t least_part = 4096;

  static std::int64_t least_block_rows(std::int64_t classes) {
    return std::clamp<std::int64_t>(1024 / (classes + 8), 1, 32);
  }

  Workspace(std::int64_t rows, std::int64_t classes)
      : tallies(sizeof(TargetTotals)),
        merged(tallies +
               tally_kinds * std::int64_t{sizeof(double)} *
                   std::max(most_target_blocks, math::ceil_div(rows, least_block_rows(classes)))),
        parts(merged + (classes > least_part ? rows * std::int64_t{sizeof(RowSummary)} : 0)),
        bytes(parts + (parts - merged) * math::ceil_div(classes, least_part)) {}

  // In bytes from the start, where the mean's totals are.
  std::int64_t tallies, merged, parts, bytes;
};

}  // namespace samedice::cuda
