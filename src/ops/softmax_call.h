// The checks that cross-entropy and token statistics share.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "ops/row_call.h"
#include "plan/softmax.h"

namespace samedice::ops {

// Builds a plan::Softmax step by step, checking each argument as it comes. Give it every input
// before any output.
class SoftmaxCall : public RowCall {
 public:
  // `plan` and `cuda` must outlive this.
  SoftmaxCall(std::string_view op, bool check_only, plan::Softmax& plan,
              const std::optional<Cuda>& cuda)
      : RowCall(op, check_only, cuda), plan_(plan), cuda_(cuda) {}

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

  void summaries(std::span<RowSummary> summaries);
  void log_probs(const View& view);
  void grad(const View& view);

  void totals_output(std::string_view name, TargetTotals* totals);
  // For a call on a GPU, after every other argument.
  void workspace();

  // Reads the index targets; throws for one out of range unless `tolerate`.
  plan::TargetScan scan_targets(bool tolerate) const;
  // After every check. 16-bit logits go to their f32 output, where the pass then runs in place.
  void widen_logits();
  // Fills the outputs' columns past the end of the vocabulary.
  void fill_padding() const;

 private:
  const ConstView& whole_logits() const { return first_input(); }
  View like_logits(std::string_view name, const View& view);
  template <class Void>
  BasicView<Void> classes_last(const BasicView<Void>& view) const;

  plan::Softmax& plan_;
  const std::optional<Cuda>& cuda_;
  int class_axis_ = 0;
  std::int64_t classes_ = 0;  // in the logits, without padding
};

}  // namespace samedice::ops
