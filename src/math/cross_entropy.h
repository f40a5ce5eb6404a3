// One row's loss and gradient, from its summary.
#pragma once

#include "math/softmax.h"

namespace samedice::math {

// The share of the target that a class gets besides being the index target, before its weight.
// `probability` is 0 for index targets.
template <class Real>
SAMEDICE_INLINE Real spread_share(Real probability, Real smoothing, Real per_class) {
  return (1 - smoothing) * probability + smoothing * per_class;
}

// `target_mass` is (1 - smoothing) times the index target's class weight, or 0 if there is none.
SAMEDICE_INLINE double row_loss(const Softmax& row, double target_mass) {
  const double spread = weighted(row.summary.spread_mass, row.log_sum) - row.summary.spread_sum;
  return spread - weighted(target_mass, row.target_log_prob());
}

SAMEDICE_INLINE double row_z_loss(double lse, double factor) {
  return factor == 0 ? 0 : factor * lse * lse;
}

// `upstream` and `z_upstream` are the gradients of this row's two losses.
SAMEDICE_INLINE GradientForm row_gradient(double spread_mass, double target_mass, double lse,
                                          double z_factor, double upstream, double z_upstream) {
  const double z_term = z_factor == 0 ? 0 : z_upstream * 2 * z_factor * lse;
  return {upstream * (target_mass + spread_mass) + z_term, 0, upstream, upstream * target_mass};
}

}  // namespace samedice::math
