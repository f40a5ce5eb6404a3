// One thread's work for a row, in three steps so that only the short middle one holds others up:
// read what the operator needs, turn the summary into the gradient's factors, and store results.
#pragma once

#include <cstdint>

#include "cuda/row_summary.h"
#include "cuda/softmax_pass.h"

namespace samedice::cuda {

template <class Real>
class RowEnd {
  using Ops = RowOps<Real>;

 public:
  SAMEDICE_DEVICE RowEnd(const SoftmaxPass& pass, std::int64_t row) : pass_(pass), row_(row) {}

  // None of this depends on the logits, so it is done while they are on their way.
  SAMEDICE_DEVICE void read(std::int64_t target, bool differentiates) {
    kind_ = target < 0 ? static_cast<int>(target) : 0;
    weight_ = pass_.targets.weight<double>(target);
    if (differentiates && counts()) upstream_ = pass_.op.upstream(row_);
  }

  SAMEDICE_DEVICE math::Softmax softmax(RowSummary summary) const {
    if (pass_.normalized) summary.max = 0, summary.sum_exp = 1;
    return {summary, Ops::log(summary.sum_exp)};
  }

  // They mean nothing for a row that is ignored or bad.
  SAMEDICE_DEVICE math::GradientFactors<Real> factors(const math::Softmax& softmax) const {
    return math::gradient_factors<Real, Ops>(pass_.op.gradient(upstream_, softmax, weight_),
                                             softmax.summary.sum_exp, pass_.spread_unit,
                                             pass_.logit_scale);
  }

  SAMEDICE_DEVICE void publish(const math::Softmax& softmax, Tallied& tallied) const {
    if (pass_.summaries != nullptr)
      store_summary(pass_.summaries + row_, counts() ? softmax.summary : RowSummary{});
    pass_.op.publish(row_, softmax, kind_, weight_, tallied);
  }

 private:
  SAMEDICE_DEVICE bool counts() const { return kind_ >= math::target_is_soft; }

  const SoftmaxPass& pass_;
  std::int64_t row_;
  int kind_ = math::target_is_ignored;  // of the target; 0 for any class
  double weight_ = 0;
  RowOperator::Upstream upstream_{};
};

}  // namespace samedice::cuda
