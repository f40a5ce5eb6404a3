// One thread's work on long rows whose summaries are given: straight from logits to gradient.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "cpu/softmax_pass.h"

namespace samedice::cpu {

template <class Real>
class KnownRows {
 public:
  static bool suits(const SoftmaxPass<Real>& pass) {
    const plan::Softmax& plan = pass.plan;
    return !plan.given.empty() && plan.grad && !plan.log_probs && !plan.probabilities &&
           plan.transform.cap == 0 && !pass.needs.entropy && pass.logits.class_stride == 1 &&
           pass.grad->class_stride == 1 && pass.classes > 0 && kernel(pass) != nullptr;
  }

  explicit KnownRows(const SoftmaxPass<Real>& pass) : pass_(pass), kernel_(kernel(pass)) {}

  std::int64_t block_rows() const {
    const std::int64_t unit = rows_per_sum(pass_.plan);
    return std::clamp(block_elements / pass_.classes / unit * unit, unit, panel_rows);
  }

  void summarize(RowBlock& /*block*/) const {}
  void flush() const {}

  void write(const RowBlock& block) const {
    const void* logits[panel_rows];
    void* grads[panel_rows];
    pass_.logits.locate(block, logits);
    pass_.grad->locate(block, grads);
    const double scale = pass_.plan.transform.scale;
    for (std::int64_t r = 0; r < block.count; ++r) {
      const std::int64_t target = block.target[r];
      if (target == target_is_ignored) {
        std::memset(grads[r], 0, pass_.classes * size_of(pass_.grad->view.dtype));
        continue;
      }
      const RowSummary summary = block.row(r).summary;
      GradientRun<Real> run{};
      run.shift = math::shift_for(static_cast<Real>(summary.max));
      run.factors = target == target_is_bad
                        ? math::GradientFactors<Real>{NAN, 0, 0, 0}
                        : math::gradient_factors<Real>(block.form(r), summary.sum_exp,
                                                       pass_.spread_unit, scale);
      run.mass = pass_.weights.data();
      run.target = pass_.local(target);
      run.out = {grads[r], pass_.classes, pass_.grad->stream && pass_.classes >= least_streamed};
      kernel_(logits[r], pass_.plan.transform, run);
    }
  }

 private:
  using Kernel = typename SoftmaxKernels<Real>::KnownGradient;

  static Kernel kernel(const SoftmaxPass<Real>& pass) {
    return active_kernels<SoftmaxKernels<Real>>().known_gradient[pass.logits.type()];
  }

  const SoftmaxPass<Real>& pass_;
  Kernel kernel_;
};

}  // namespace samedice::cpu
