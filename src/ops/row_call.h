// The checks that all operators on rows of logits share, fused or not.
#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "ops/check.h"
#include "samedice/cross_entropy.h"
#include "samedice/row_summary.h"

namespace samedice::ops {

inline bool is_mean(const CrossEntropyOptions& options) {
  return options.reduction == Reduction::mean && !options.divisor;
}

// Whether a mean's divisors are to be found from the call's own targets.
inline bool needs_totals(const CrossEntropyOptions& options) {
  return is_mean(options) && !options.totals && options.device_totals == nullptr;
}

// Remembers each argument, so that an output is checked against all that came before it.
class RowCall {
 public:
  // Floating tensors that are per row or, if `reduced`, one element. An input is returned in the
  // row shape.
  std::optional<ConstView> row_input(std::string_view name, const std::optional<ConstView>& view,
                                     bool reduced = false);
  void row_output(std::string_view name, const std::optional<View>& view, bool reduced = false);
  void index_output(std::string_view name, const std::optional<View>& view);
  void totals_input(std::string_view name, const TargetTotals* totals);

  // The numbers that are the loss's own, and not shared with token statistics.
  void check_loss_options(const CrossEntropyOptions& options) const;

  const Dims& row_shape() const { return row_shape_; }

  const Check check;

 protected:
  RowCall(std::string_view op, bool check_only, const std::optional<Cuda>& cuda)
      : check(op, check_only, cuda) {
    arguments_.reserve(6);
  }

  void input(std::string_view name, const ConstView& view);
  // With `may_be_first`, it may be the very same view as the first input.
  void output(std::string_view name, const ConstView& view, bool may_be_first = false);
  const ConstView& first_input() const { return arguments_.front().view; }
  void class_weight(const std::optional<ConstView>& weight, std::int64_t classes);

  // After every other argument.
  void check_workspace(const Cuda& cuda, std::int64_t bytes, std::string_view source);
  void check_row_shape(std::string_view name, const ConstView& view, bool reduced) const;
  void check_index_target(const ConstView& target, const Dims& shape) const;
  void check_transform(double scale, const std::optional<double>& softcap,
                       std::string_view prefix = "") const;
  void check_slice(const ClassSlice& slice) const;
  ConstView summary_view(std::span<const RowSummary> summaries) const;

  Dims row_shape_;

 private:
  struct Argument {
    std::string_view name;
    ConstView view;
  };
  std::vector<Argument> arguments_;
};

}  // namespace samedice::ops
