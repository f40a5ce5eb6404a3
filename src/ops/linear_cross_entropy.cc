#include "samedice/linear_cross_entropy.h"

#include "ops/linear_call.h"
#include "ops/linear_run.h"

namespace samedice {
namespace {

using ops::LinearCall;
using ops::LinearRun;
using plan::LinearChunk;

// What token statistics have in common with the loss.
CrossEntropyOptions as_loss_options(const TokenStatsOptions& options) {
  return {.ignore_index = options.ignore_index,
          .reduction = Reduction::none,
          .logit_scale = options.logit_scale,
          .softcap = options.softcap,
          .class_axis = options.class_axis,
          .slice = options.slice,
          .cuda = options.cuda};
}

void summarize_token_stats(const LinearRun& run, const TokenStatsOptions& options) {
  run.walk([&](const LinearChunk& chunk) {
    token_stats_summarize(chunk.logits, chunk.target, chunk.summaries, run.unfused(options));
  });
}

}  // namespace

std::int64_t cuda_workspace_bytes(const LinearLogits& logits, const ConstView& target,
                                  const LinearGradients& grad) {
  const CrossEntropyOptions options{.check_only = true};
  LinearCall call("cuda_workspace_bytes", logits, target, options, true);
  call.gradients(grad);
  return call.workspace_layout().bytes;
}

CrossEntropyResult linear_cross_entropy(const LinearLogits& logits, const ConstView& target,
                                        const LinearCrossEntropyOutputs& outputs,
                                        const CrossEntropyOptions& options) {
  LinearCall call("linear_cross_entropy", logits, target, options, true);
  const bool reduced = options.reduction != Reduction::none;
  call.given({});
  call.row_output("loss", outputs.loss, reduced);
  call.row_output("z_loss", outputs.z_loss, reduced);
  call.gradients(outputs.grad);
  if (options.check_only) return {};

  LinearRun run(call);
  CrossEntropyOptions unfused = run.unfused(options);
  const bool wants_gradient = outputs.grad.input || outputs.grad.weight || outputs.grad.bias;
  const std::span<const RowSummary> summaries = run.keep_summaries();
  run.walk([&](const LinearChunk& chunk) {
    cross_entropy_summarize(chunk.logits, chunk.target, chunk.summaries, unfused);
    if (!wants_gradient) return;
    cross_entropy_backward(chunk.logits, chunk.target, {}, chunk.logits, unfused, chunk.summaries);
  });

  const CrossEntropyOutputs losses{.loss = outputs.loss, .z_loss = outputs.z_loss};
  if (!is_floating(target.dtype)) {
    return cross_entropy_from_summaries(summaries, call.plan().target, call.slice().total, losses,
                                        unfused);
  }
  // The summaries hold the whole loss of probabilities, as they do for a wholly smoothed index.
  unfused.label_smoothing = 1;
  unfused.ignore_index = -1;
  unfused.weight.reset();
  return cross_entropy_from_summaries(summaries, run.any_class(), 1, losses, unfused);
}

std::int64_t linear_cross_entropy_backward(const LinearLogits& logits, const ConstView& target,
                                           const CrossEntropyUpstream& upstream,
                                           const LinearGradients& grad,
                                           const CrossEntropyOptions& options,
                                           std::span<const RowSummary> summaries) {
  LinearCall call("linear_cross_entropy_backward", logits, target, options, true);
  const bool reduced = options.reduction != Reduction::none;
  call.given(summaries);
  call.row_input("upstream.loss", upstream.loss, reduced);
  call.row_input("upstream.z_loss", upstream.z_loss, reduced);
  call.gradients(grad);
  if (options.check_only) return 0;

  if (!reduced) call.plan().upstream = {upstream.loss, upstream.z_loss};
  const LinearRun run(call);
  const CrossEntropyOptions unfused = run.unfused(options);
  run.walk([&](const LinearChunk& chunk) {
    const CrossEntropyUpstream of_rows{chunk.upstream[0], chunk.upstream[1]};
    cross_entropy_backward(chunk.logits, chunk.target, reduced ? upstream : of_rows, chunk.logits,
                           unfused, chunk.given);
  });
  return options.cuda ? -1 : call.scan().bad_count;
}

void linear_cross_entropy_summarize(const LinearLogits& logits, const ConstView& target,
                                    std::span<RowSummary> summaries,
                                    const CrossEntropyOptions& options) {
  LinearCall call("linear_cross_entropy_summarize", logits, target, options, true);
  call.summaries(summaries);
  if (options.check_only) return;
  const LinearRun run(call);
  const CrossEntropyOptions unfused = run.unfused(options);
  run.walk([&](const LinearChunk& chunk) {
    cross_entropy_summarize(chunk.logits, chunk.target, chunk.summaries, unfused);
  });
}

void linear_token_stats(const LinearLogits& logits, const ConstView& target,
                        const TokenStatsOutputs& outputs, const TokenStatsOptions& options) {
  const CrossEntropyOptions shared = as_loss_options(options);
  LinearCall call("linear_token_stats", logits, target, shared, false);
  call.given({});
  call.row_output("log_prob", outputs.log_prob);
  call.row_output("entropy", outputs.entropy);
  call.row_output("lse", outputs.lse);
  call.index_output("argmax", outputs.argmax);
  LinearRun run(call);
  const std::span<const RowSummary> summaries = run.keep_summaries();
  summarize_token_stats(run, options);
  token_stats_from_summaries(summaries, call.plan().target, call.slice().total, outputs,
                             run.unfused(options));
}

void linear_token_stats_backward(const LinearLogits& logits, const ConstView& target,
                                 const TokenStatsUpstream& upstream, const LinearGradients& grad,
                                 const TokenStatsOptions& options,
                                 std::span<const RowSummary> summaries) {
  const CrossEntropyOptions shared = as_loss_options(options);
  LinearCall call("linear_token_stats_backward", logits, target, shared, false);
  call.given(summaries);
  call.plan().upstream = {call.row_input("upstream.log_prob", upstream.log_prob),
                          call.row_input("upstream.entropy", upstream.entropy),
                          call.row_input("upstream.lse", upstream.lse)};
  call.gradients(grad);
  const LinearRun run(call);
  run.walk([&](const LinearChunk& chunk) {
    const auto& [log_prob, entropy, lse] = chunk.upstream;
    token_stats_backward(chunk.logits, chunk.target, {log_prob, entropy, lse}, chunk.logits,
                         run.unfused(options), chunk.given);
  });
}

void linear_token_stats_summarize(const LinearLogits& logits, const ConstView& target,
                                  std::span<RowSummary> summaries,
                                  const TokenStatsOptions& options) {
  const CrossEntropyOptions shared = as_loss_options(options);
  LinearCall call("linear_token_stats_summarize", logits, target, shared, false);
  call.summaries(summaries);
  summarize_token_stats(LinearRun(call), options);
}

}  // namespace samedice
