// The checks that the fused loss and the fused token statistics share.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "ops/check.h"
#include "plan/linear_cross_entropy.h"
#include "plan/softmax.h"

namespace samedice::ops {

// Builds a plan::Linear step by step, checking each argument as it comes. Give it every input
// before any output.
class LinearCall {
 public:
  // `options` are of the loss. Token statistics translate theirs.
  LinearCall(std::string_view op, const LinearLogits& logits, const ConstView& target,
             const CrossEntropyOptions& options, bool allow_probabilities);

  // Refuses a part of the vocabulary, unless whole rows' summaries are given.
  void given(std::span<const RowSummary> summaries);
  // These are per row or, if `reduced`, one element.
  void row_input(std::string_view name, const std::optional<ConstView>& view, bool reduced = false);
  void row_output(std::string_view name, const std::optional<View>& view, bool reduced = false);
  void index_output(std::string_view name, const std::optional<View>& view);
  void summaries(std::span<RowSummary> summaries);
  void gradients(const LinearGradients& grad);

  const plan::Linear& plan() const { return plan_; }
  const Dims& row_shape() const { return row_shape_; }
  const ClassSlice& slice() const { return slice_; }
  const plan::TargetScan& scan() const { return scan_; }

 private:
  void layer(const LinearLogits& logits, int class_axis);
  void target(const ConstView& target, const Dims& input_shape, bool allow_probabilities);
  void loss_options(const CrossEntropyOptions& options);
  void input(std::string_view name, const ConstView& view);
  void output(std::string_view name, const ConstView& view);
  void check_row_shape(std::string_view name, const ConstView& view, bool reduced) const;
  ConstView summary_view(std::span<const RowSummary> summaries) const;

  struct Argument {
    std::string_view name;
    ConstView view;
  };

  std::string_view op_;
  Check check_;
  const LinearLogits& whole_;
  plan::Linear plan_;
  Dims row_shape_;
  ClassSlice slice_;
  std::int64_t classes_ = 0;  // in the weight, without padding
  plan::TargetScan scan_;
  std::vector<Argument> arguments_;
};

}  // namespace samedice::ops
