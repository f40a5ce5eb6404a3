// Per-row results of a softmax, for reinforcement learning and logging. Logits, index targets and
// "per row" are as in cross_entropy.h. A row whose target is ignore_index is not read: its results
// and its gradient are 0, and its argmax is -1.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "samedice/cuda.h"
#include "samedice/export.h"
#include "samedice/row_summary.h"
#include "samedice/view.h"

namespace samedice {

struct TokenStatsOptions {
  std::int64_t ignore_index = -100;
  double logit_scale = 1;  // 1 / temperature; applied before the soft cap
  std::optional<double> softcap{};
  int class_axis = -1;
  std::optional<ClassSlice> slice{};
  std::optional<Cuda> cuda{};  // absent means the CPU
};

// All per row. Only what is present is computed.
struct TokenStatsOutputs {
  std::optional<View> log_prob{};  // of the target; any floating type, like the next two
  std::optional<View> entropy{};
  std::optional<View> lse{};
  std::optional<View> argmax{};  // i64: the first class with the largest logit
};

// Gradients that arrive at the outputs: per row, any floating type. Absent means 0.
struct TokenStatsUpstream {
  std::optional<ConstView> log_prob{};
  std::optional<ConstView> entropy{};
  std::optional<ConstView> lse{};
};

SAMEDICE_API void token_stats(const ConstView& logits, const ConstView& target,
                              const TokenStatsOutputs& outputs,
                              const TokenStatsOptions& options = {});

// `grad` has the logits' shape, and their type or f32 if that has 16 bits. It may be the very same
// view. For a slice, pass the rows' merged `summaries`.
SAMEDICE_API void token_stats_backward(const ConstView& logits, const ConstView& target,
                                       const TokenStatsUpstream& upstream, const View& grad,
                                       const TokenStatsOptions& options = {},
                                       std::span<const RowSummary> summaries = {});

// The two halves of token_stats over a split vocabulary, as for the loss.
SAMEDICE_API void token_stats_summarize(const ConstView& logits, const ConstView& target,
                                        std::span<RowSummary> summaries,
                                        const TokenStatsOptions& options = {});
SAMEDICE_API void token_stats_from_summaries(std::span<const RowSummary> summaries,
                                             const ConstView& target, std::int64_t classes,
                                             const TokenStatsOutputs& outputs,
                                             const TokenStatsOptions& options = {});

}  // namespace samedice
