// The checks that cross-entropy and token statistics share.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "ops/check.h"
#include "plan/softmax.h"

namespace samedice::ops {

// Builds a plan::Softmax step by step, checking each argument as it comes. Give it every input
// before any output.
class SoftmaxCall {
 public:
  SoftmaxCall(std::string_view op, bool check_only, plan::Softmax& plan)
      : check(op, check_only), plan_(plan) {
    arguments_.reserve(6);
  }

  // Start with one of these two.
  void logits(std::string_view name, const ConstView& logits, int class_axis,
              const std::optional<ClassSlice>& slice);
  void no_logits(const ConstView& target, std::int64_t classes);

  void transform(double scale, const std::optional<double>& softcap);
  void target(const ConstView& target, std::int64_t ignore_index, bool allow_probabilities);
  void weight(const std::optional<ConstView>& weight);
  void given(std::span<const RowSummary> summaries);
  // Refuses a part of the vocabulary, unless whole rows' summaries were given.
  void require_whole_rows(std::string_view advice) const;

  // A floating input that is per row or, if `reduced`, one element. Returned in the row shape.
  std::optional<ConstView> row_input(std::string_view name, const std::optional<ConstView>& view,
                                     bool reduced = false);
  void row_output(std::string_view name, const std::optional<View>& view, bool reduced = false);
  void index_output(std::string_view name, const std::optional<View>& view);
  void summaries(std::span<RowSummary> summaries);
  void log_probs(const View& view);
  void grad(const View& view);

  // Reads the index targets; throws for one out of range unless `tolerate`.
  plan::TargetScan scan_targets(bool tolerate) const;
  // Fills the outputs' columns past the end of the vocabulary.
  void fill_padding() const;

  const Check check;

 private:
  void input(std::string_view name, const ConstView& view);
  const ConstView& whole_logits() const { return arguments_.front().view; }
  void output(std::string_view name, const ConstView& view, bool may_be_logits = false);
  void check_row_shape(std::string_view name, const ConstView& view, bool reduced) const;
  ConstView summary_view(std::span<const RowSummary> summaries) const;
  View like_logits(std::string_view name, const View& view);
  template <class Void>
  BasicView<Void> classes_last(const BasicView<Void>& view) const;

  plan::Softmax& plan_;
  int class_axis_ = 0;
  std::int64_t classes_ = 0;  // in the logits, without padding

  struct Argument {
    std::string_view name;
    ConstView view;
  };
  std::vector<Argument> arguments_;  // the logits first, if there are any
};

}  // namespace samedice::ops
