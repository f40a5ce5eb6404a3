#pragma once

#include "math/softmax.h"

namespace samedice::math {

// The arguments are the gradients that arrive at the three results. The entropy's derivative is
// -p * (log p + entropy), and log p + entropy is d minus the mean of d under p.
SAMEDICE_INLINE GradientForm token_stats_gradient(const RowSummary& row, double log_prob,
                                                  double entropy, double lse) {
  const double mean_d = row.entropy_sum / row.sum_exp;
  return {lse - log_prob + entropy * mean_d, -entropy, 0, -log_prob};
}

}  // namespace samedice::math
