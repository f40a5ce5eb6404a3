// cross_entropy.h and token_stats.h on the back end under test. Results come through the outputs
// alone, as they must from a GPU.
#pragma once

#include "conformance/back_end.h"
#include "samedice/cross_entropy.h"
#include "samedice/token_stats.h"

namespace samedice::test::on {

using Summaries = std::span<const RowSummary>;

inline std::int64_t workspace_for(const Layout& logits, int class_axis) {
  const int axis = class_axis < 0 ? class_axis + logits.rank() : class_axis;
  return cuda_workspace_bytes(element_count(logits.shape.without(axis)), logits.shape[axis]);
}

inline void cross_entropy(ConstView logits, ConstView target, CrossEntropyOutputs out,
                          CrossEntropyOptions options = {}) {
  Staging(logits, target, out.loss, out.z_loss, out.lse, out.log_probs, out.grad, out.summaries,
          options.weight, options.device_totals)
      .run(
          options.cuda, [&] { samedice::cross_entropy(logits, target, out, options); },
          workspace_for(logits, options.class_axis));
}

// The reduced loss, in full precision.
inline double loss_of(const ConstView& logits, const ConstView& target,
                      CrossEntropyOutputs out = {}, const CrossEntropyOptions& options = {}) {
  double loss = 0;
  out.loss = View(&loss, {});
  on::cross_entropy(logits, target, out, options);
  return loss;
}

inline void cross_entropy_backward(ConstView logits, ConstView target, CrossEntropyUpstream up,
                                   View grad, CrossEntropyOptions options = {},
                                   Summaries merged = {}) {
  Staging(logits, target, up.loss, up.z_loss, grad, options.weight, options.device_totals, merged)
      .run(
          options.cuda,
          [&] { samedice::cross_entropy_backward(logits, target, up, grad, options, merged); },
          workspace_for(logits, options.class_axis));
}

inline void cross_entropy_backward_from_log_probs(ConstView log_probs, std::optional<ConstView> lse,
                                                  ConstView target, CrossEntropyUpstream up,
                                                  View grad, CrossEntropyOptions options) {
  Staging(log_probs, lse, target, up.loss, up.z_loss, grad, options.weight)
      .run(
          options.cuda,
          [&] {
            samedice::cross_entropy_backward_from_log_probs(log_probs, lse, target, up, grad,
                                                            options);
          },
          workspace_for(log_probs, options.class_axis));
}

inline TargetTotals cross_entropy_totals(ConstView target, std::int64_t classes,
                                         CrossEntropyOptions options = {}) {
  TargetTotals totals;
  TargetTotals* address = &totals;
  Staging(target, options.weight, address)
      .run(
          options.cuda, [&] { samedice::cross_entropy_totals(target, classes, address, options); },
          cuda_workspace_bytes(target.size(), 0));
  return totals;
}

inline void cross_entropy_summarize(ConstView logits, ConstView target,
                                    std::span<RowSummary> summaries, CrossEntropyOptions options) {
  Staging(logits, target, summaries, options.weight)
      .run(
          options.cuda,
          [&] { samedice::cross_entropy_summarize(logits, target, summaries, options); },
          workspace_for(logits, options.class_axis));
}

inline void cross_entropy_from_summaries(Summaries merged, ConstView target, std::int64_t classes,
                                         CrossEntropyOutputs out, CrossEntropyOptions options) {
  Staging(merged, target, out.loss, out.z_loss, out.lse, options.weight)
      .run(
          options.cuda,
          [&] { samedice::cross_entropy_from_summaries(merged, target, classes, out, options); },
          cuda_workspace_bytes(target.size(), 0));
}

inline void token_stats(ConstView logits, ConstView target, TokenStatsOutputs out,
                        TokenStatsOptions options = {}) {
  Staging(logits, target, out.log_prob, out.entropy, out.lse, out.argmax)
      .run(
          options.cuda, [&] { samedice::token_stats(logits, target, out, options); },
          workspace_for(logits, options.class_axis));
}

inline void token_stats_backward(ConstView logits, ConstView target, TokenStatsUpstream up,
                                 View grad, TokenStatsOptions options = {}, Summaries merged = {}) {
  Staging(logits, target, up.log_prob, up.entropy, up.lse, grad, merged)
      .run(
          options.cuda,
          [&] { samedice::token_stats_backward(logits, target, up, grad, options, merged); },
          workspace_for(logits, options.class_axis));
}

inline void token_stats_summarize(ConstView logits, ConstView target,
                                  std::span<RowSummary> summaries, TokenStatsOptions options) {
  Staging(logits, target, summaries)
      .run(
          options.cuda,
          [&] { samedice::token_stats_summarize(logits, target, summaries, options); },
          workspace_for(logits, options.class_axis));
}

inline void token_stats_from_summaries(Summaries merged, ConstView target, std::int64_t classes,
                                       TokenStatsOutputs out, TokenStatsOptions options) {
  Staging(merged, target, out.log_prob, out.entropy, out.lse, out.argmax)
      .run(
          options.cuda,
          [&] { samedice::token_stats_from_summaries(merged, target, classes, out, options); },
          cuda_workspace_bytes(target.size(), 0));
}

}  // namespace samedice::test::on
