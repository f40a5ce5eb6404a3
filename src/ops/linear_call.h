// The checks that the fused loss and the fused token statistics share.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "cuda/linear_workspace.h"
#include "ops/row_call.h"
#include "plan/linear_cross_entropy.h"
#include "plan/softmax.h"

namespace samedice::ops {

// Builds a plan::Linear step by step, checking each argument as it comes. Give it every input
// before any output.
class LinearCall : public RowCall {
 public:
  // `options` are of the loss, and token statistics translate theirs. They and `logits` must
  // outlive this.
  LinearCall(std::string_view op, const LinearLogits& logits, const ConstView& target,
             const CrossEntropyOptions& options, bool allow_probabilities);

  // Refuses a part of the vocabulary, unless whole rows' summaries are given.
  void given(std::span<const RowSummary> summaries);
  void summaries(std::span<RowSummary> summaries);
  void gradients(const LinearGradients& grad);
  // For a call on a GPU, after every other argument.
  cuda::LinearWorkspace workspace_layout() const;
  void workspace(std::int64_t bytes);

  plan::Linear& plan() { return plan_; }
  const CrossEntropyOptions& options() const { return options_; }
  const ClassSlice& slice() const { return slice_; }
  const plan::TargetScan& scan() const { return scan_; }

 private:
  void layer(const LinearLogits& logits, int class_axis);
  void target(const ConstView& target, const Dims& input_shape, bool allow_probabilities);
  void scan_targets();

  std::string_view op_;
  const LinearLogits& whole_;
  const CrossEntropyOptions& options_;
  plan::Linear plan_;
  ClassSlice slice_;
  std::int64_t classes_ = 0;  // in the weight, without padding
  plan::TargetScan scan_;
};

}  // namespace samedice::ops
