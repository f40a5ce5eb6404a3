// Checked cross-entropy and token statistics calls. This is all that a back end sees.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>

#include "math/cross_entropy.h"
#include "math/loss_scale.h"
#include "samedice/cross_entropy.h"
#include "samedice/token_stats.h"

namespace samedice::plan {

// The pass over the logits that both operators make. Classes are on the last axis of every view
// here, and padding is cut off.
struct Softmax {
  Dims row_shape;
  std::optional<ConstView> logits;  // absent when `given` is all there is
  math::LogitTransform transform;
  std::int64_t first_class = 0;
  std::int64_t total_classes = 0;

  ConstView target;
  bool probabilities = false;
  std::int64_t ignore_index = 0;
  bool skips_rows = false;  // some target is ignored or bad
  std::optional<ConstView> weight;
  double smoothing = 0;

  std::span<const RowSummary> given;  // if not empty, used instead of summarising the logits
  bool normalized = false;            // the logits are log-probabilities

  std::span<RowSummary> summaries;
  std::optional<View> log_probs;
  std::optional<View> grad;

  double per_class() const {
    return 1 / static_cast<double>(std::max<std::int64_t>(total_classes, 1));
  }
  // Times a class's mass gives the spread target; 0 if there is none.
  double spread_unit() const {
    return probabilities ? 1 : math::spread_share(0.0, smoothing, per_class());
  }
};

struct CrossEntropy {
  Softmax softmax;
  math::LossScale scale;
  bool reduced = true;
  bool wants_loss = true;  // false in a backward pass

  std::optional<ConstView> known_lse;  // with `normalized`
  double applied_scale = 1;  // with `normalized`: the logit scale that they already have in them
  CrossEntropyUpstream upstream;  // broadcast to the row shape
  std::optional<View> loss;
  std::optional<View> z_loss;
  std::optional<View> lse;
};

struct TokenStats {
  Softmax softmax;
  TokenStatsUpstream upstream;
  TokenStatsOutputs outputs;
};

// What a look at every index target finds.
struct TargetScan {
  TargetTotals totals;
  std::int64_t bad_count = 0;
  std::int64_t first_bad_row = 0;
  std::int64_t first_bad_value = 0;
};

}  // namespace samedice::plan
