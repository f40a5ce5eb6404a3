// Softmax cross-entropy. docs/cpp.md has the formulas and the edge cases.
//
// Logits are f32, f16, bf16 or f64, with 1 to 8 dimensions. A "row" is one position on the axes
// other than the class axis, and "per row" means the logits' shape without that axis. The target
// is per row (i64, i32 or u8), or holds probabilities (any floating type, the logits' shape).
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "samedice/cuda.h"
#include "samedice/export.h"
#include "samedice/row_summary.h"
#include "samedice/view.h"

namespace samedice {

enum class Reduction { mean, sum, none };

// What a mean divides by.
struct TargetTotals {
  double weight = 0;  // the class weights of the targets that are not ignored: divides the loss
  double count = 0;   // how many of them there are: divides the z-loss
};

struct CrossEntropyOptions {
  std::optional<ConstView> weight{};  // [classes], any floating type
  std::int64_t ignore_index = -100;   // not used with probabilities
  Reduction reduction = Reduction::mean;
  double label_smoothing = 0;       // in [0, 1], spread over all classes
  double z_loss = 0;                // the factor of lse^2, at least 0
  double logit_scale = 1;           // in [1e-18, 1e18]; applied before the soft cap
  std::optional<double> softcap{};  // same range: a logit x becomes softcap * tanh(x / softcap)
  // Above 0. Divides every term under any reduction, in place of the mean's own divisors.
  std::optional<double> divisor{};
  int class_axis = -1;  // negative counts from the end

  // For a batch taken in pieces: the whole batch's totals, so that the pieces' means add up.
  std::optional<TargetTotals> totals{};
  std::optional<ClassSlice> slice{};
  // False keeps the z-loss out of the loss and its gradient; it is still reported by itself.
  bool z_loss_in_loss = true;
  // True gives a row with a target out of range a NaN loss and gradient instead of throwing.
  bool bad_target_is_nan = false;
  // Checks all but the targets' values and returns without touching memory. Null data is allowed.
  bool check_only = false;

  // Absent means the CPU. On a GPU, a bad target always gives NaN, and results come only through
  // the outputs: what a function returns is NaN, or -1 for a count.
  std::optional<Cuda> cuda{};
  // As `totals`, but in the memory of that GPU.
  const TargetTotals* device_totals = nullptr;
};

// Only what is present is computed. No two of these share memory with each other or with an
// input, except that one of log_probs and grad may be the very same view as the logits.
struct CrossEntropyOutputs {
  // Any floating type. Per row for Reduction::none, otherwise one element.
  std::optional<View> loss{};
  std::optional<View> z_loss{};
  std::optional<View> lse{};  // any floating type, per row: the log-sum-exp
  // The logits' shape, and one type for both: the logits', or f32 if that has 16 bits.
  std::optional<View> log_probs{};
  std::optional<View> grad{};  // of the loss, or of the sum of the rows' losses for none
  // If not empty, one for each row, in row-major order. They make cross_entropy_backward faster.
  std::span<RowSummary> summaries{};
};

struct CrossEntropyResult {
  // Reduced, in full precision; for Reduction::none, the sum over the rows.
  double loss = 0;
  double z_loss = 0;
  std::int64_t bad_targets = 0;  // see bad_target_is_nan
};

// Gradients that arrive at the outputs: any floating type, shaped like CrossEntropyOutputs::loss.
struct CrossEntropyUpstream {
  std::optional<ConstView> loss{};    // absent means 1
  std::optional<ConstView> z_loss{};  // absent means 0
};

// The loss, and in the same pass over the logits whatever else `outputs` asks for.
SAMEDICE_API CrossEntropyResult cross_entropy(const ConstView& logits, const ConstView& target,
                                              const CrossEntropyOutputs& outputs = {},
                                              const CrossEntropyOptions& options = {});

// The gradient of the logits; `grad` is as in CrossEntropyOutputs. It needs nothing saved from the
// forward pass, unless the logits are a slice: then pass the rows' merged `summaries`.
// Returns the number of bad targets.
SAMEDICE_API std::int64_t cross_entropy_backward(const ConstView& logits, const ConstView& target,
                                                 const CrossEntropyUpstream& upstream,
                                                 const View& grad,
                                                 const CrossEntropyOptions& options = {},
                                                 std::span<const RowSummary> summaries = {});

// The same from the forward pass's log_probs, when the logits are gone. `lse` is needed only for
// a z-loss. A soft cap or a slice is refused.
SAMEDICE_API std::int64_t cross_entropy_backward_from_log_probs(
    const ConstView& log_probs, const std::optional<ConstView>& lse, const ConstView& target,
    const CrossEntropyUpstream& upstream, const View& grad,
    const CrossEntropyOptions& options = {});

// Checks index targets against `classes` and adds up what their mean divides by.
SAMEDICE_API TargetTotals cross_entropy_totals(const ConstView& target, std::int64_t classes,
                                               const CrossEntropyOptions& options = {});

// The same into `totals`, which lies in the same kind of memory as the target.
SAMEDICE_API void cross_entropy_totals(const ConstView& target, std::int64_t classes,
                                       TargetTotals* totals, const CrossEntropyOptions& options);

// First half of the loss over a split vocabulary: one summary a row, in row-major order, of the
// classes in options.slice. An ignored row is not read and gets the default summary.
SAMEDICE_API void cross_entropy_summarize(const ConstView& logits, const ConstView& target,
                                          std::span<RowSummary> summaries,
                                          const CrossEntropyOptions& options = {});

// Second half: loss, z_loss and lse from summaries merged over all `classes`. Takes index targets.
SAMEDICE_API CrossEntropyResult cross_entropy_from_summaries(
    std::span<const RowSummary> summaries, const ConstView& target, std::int64_t classes,
    const CrossEntropyOutputs& outputs = {}, const CrossEntropyOptions& options = {});

}  // namespace samedice
