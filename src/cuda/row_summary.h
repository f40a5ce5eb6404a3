// Moving row summaries between memory, registers and lanes.
#pragma once

#include "cuda/intrinsics.h"
#include "math/softmax.h"

namespace samedice::cuda {

template <class Visit>
SAMEDICE_DEVICE void for_each_field(RowSummary& summary, Visit visit) {
  visit(summary.max, 0), visit(summary.sum_exp, 1), visit(summary.target_logit, 2);
  visit(summary.spread_sum, 3), visit(summary.spread_mass, 4), visit(summary.entropy_sum, 5);
  visit(summary.argmax, 6);
}

SAMEDICE_DEVICE RowSummary load_summary(const RowSummary* from) {
  RowSummary summary;
  for_each_field(summary, [=](double& x, int k) {
    x = load_cached(reinterpret_cast<const double*>(from) + k);
  });
  return summary;
}

SAMEDICE_DEVICE void store_summary(RowSummary* to, RowSummary summary) {
  for_each_field(summary, [=](double x, int k) { store(reinterpret_cast<double*>(to) + k, x); });
}

// Lane 0 gets the summary of the first `lanes`, a power of two.
SAMEDICE_DEVICE RowSummary merge_lanes(RowSummary summary, int lanes) {
  SAMEDICE_UNROLL_BY(1)
  for (int distance = 1; distance < lanes; distance *= 2) {
    RowSummary other = summary;
    for_each_field(other, [=](double& x, int) { x = shuffle_xor(x, distance); });
    summary = math::merge_summaries(summary, other);
  }
  return summary;
}

}  // namespace samedice::cuda
