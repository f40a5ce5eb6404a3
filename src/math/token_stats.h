#pragma once

#include <cstdint>

#include "math/softmax.h"

namespace samedice::math {

// A summary may come from the caller, and hold anything.
SAMEDICE_INLINE std::int64_t argmax_of(const RowSummary& row) {
  return static_cast<std::int64_t>(row.argmax >= 0 && row.argmax <= 0x1p53 ? row.argmax : -1);
}

// The arguments are the gradients that arrive at the three results. The entropy's derivative is
// -p * (log p + entropy), and log p + entropy is d minus the mean of d under p.
SAMEDICE_INLINE GradientForm token_stats_gradient(const RowSummary& row, double log_prob,
                                                  double entropy, double lse) {
  const double mean_d = row.entropy_sum / row.sum_exp;
  return {lse - log_prob + entropy * mean_d, -entropy, 0, -log_prob};
}

}  // namespace samedice::math
