#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "math/fused_attention.h"
#include "math/softmax_dropout.h"
#include "plan/axes.h"

namespace samedice::plan {

struct FusedAttentionMask {
  math::FusedAttentionBlock block;
  Axes<1> heads;  // where each of the block's is among the whole tensor's, from first_head
  std::int64_t first_head;
  std::span<std::uint8_t> bits;  // all of it is written, padding included
};

struct SoftmaxDropout {
  bool backward;
  std::int64_t queries, keys;
  Axes<3> rows;  // of the scores, the other tensor and the mask, in row-major order
  // Forward writes `other`. Backward writes both, and `other` is the gradient.
  View scores, other;
  std::optional<ConstView> mask;
  std::int64_t mask_stride;  // between keys
  RowSummary* summaries;     // may be null in forward
  double scale, kept_scale;
  std::int64_t diagonal;     // for the block's own queries
  const std::uint8_t* bits;  // null if all are kept
  bool needs_whole_blocks;   // so the offset must be a multiple of 4
};

}  // namespace samedice::plan
