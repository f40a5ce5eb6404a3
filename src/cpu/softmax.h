// One pass over the logits, for any operator that can be written on row summaries: summarise a
// block of rows, let the operator look at them, and write the gradient it asks for while the rows
// are still in cache.
#pragma once

#include <cstdint>

#include "cpu/softmax_kernels.h"
#include "cpu/targets.h"
#include "plan/softmax.h"

namespace samedice::cpu {

// Field by field, so that loops over the rows vectorise.
class RowBlock {
 public:
  explicit RowBlock(std::int64_t most_rows) {
    for (std::int64_t r = 0; r < most_rows; ++r) set_extras(r, 0, 0, 0, -1);
  }

  std::int64_t begin;
  std::int64_t count;
  alignas(64) std::int64_t target[panel_rows];  // as Targets::read gives them

  // Means nothing for an ignored or bad row, unless the operator needs every row.
  math::Softmax row(std::int64_t r) const {
    return {{max_[r], sum_exp_[r], target_logit_[r], spread_sum_[r], spread_mass_[r],
             entropy_sum_[r], argmax_[r]},
            log_sum_[r]};
  }
  void set_row(std::int64_t r, const RowSummary& summary, double log_sum) {
    set_basics(r, summary.max, summary.sum_exp, summary.target_logit, log_sum);
    set_extras(r, summary.spread_sum, summary.spread_mass, summary.entropy_sum, summary.argmax);
  }
  void set_basics(std::int64_t r, double max, double sum_exp, double target_logit, double log_sum) {
    max_[r] = max;
    sum_exp_[r] = sum_exp;
    target_logit_[r] = target_logit;
    log_sum_[r] = log_sum;
  }
  // Until this is called, they have a RowSummary's defaults.
  void set_extras(std::int64_t r, double spread_sum, double spread_mass, double entropy_sum,
                  double argmax) {
    spread_sum_[r] = spread_sum;
    spread_mass_[r] = spread_mass;
    entropy_sum_[r] = entropy_sum;
    argmax_[r] = argmax;
  }

  // For the operator to set if a gradient is wanted. Not used for an ignored or bad row.
  math::GradientForm form(std::int64_t r) const {
    return {prob_[r], slope_[r], spread_[r], target_term_[r]};
  }
  void set_form(std::int64_t r, const math::GradientForm& form) {
    prob_[r] = form.prob;
    slope_[r] = form.slope;
    spread_[r] = form.spread;
    target_term_[r] = form.target;
  }

 private:
  using Column = double[panel_rows];
  Column max_, sum_exp_, target_logit_, spread_sum_, spread_mass_, entropy_sum_, argmax_, log_sum_;
  Column prob_, slope_, spread_, target_term_;
};

class RowOperator {
 public:
  struct Needs {
    bool every_row = false;  // ignored and bad ones too
    bool losses = true;      // log_sum, target_logit and spread_sum
    bool entropy = false;
    bool argmax = false;
  };
  Needs needs;

  // Called from several threads. A block starts at a multiple of rows_per_sum().
  virtual void finish(RowBlock& block) = 0;
  // May do a block's whole work from its targets, and then returns true.
  virtual bool take_over(const RowBlock& /*block*/) { return false; }

 protected:
  ~RowOperator() = default;
};

// 1 or summed_rows. It depends on the shape alone, so sums kept for each so many rows change
// neither with the thread count nor with the layout.
inline constexpr std::int64_t summed_rows = 16;
std::int64_t rows_per_sum(const plan::Softmax& plan);

// An ignored row's gradient is 0 and a bad row's NaN.
void run_softmax(const plan::Softmax& plan, RowOperator& op);

}  // namespace samedice::cpu
