// The fused operators on each back end.
#pragma once

#include "conformance/back_end.h"
#include "samedice/linear_cross_entropy.h"
#include "support/tensor.h"

namespace samedice::test {

// From multiply_cpu.cc or multiply_gpu.cc. Where there are two, `rng` chooses.
MatrixMultiply any_multiply(Rng& rng);

namespace on {

// Calls `call` once the arguments, which it holds by reference, are on the back end.
template <class Options, class... Others>
void fused(const std::function<void()>& call, LinearLogits& logits, ConstView& target,
           LinearGradients& grad, Options& options, Others&... others) {
  std::int64_t bytes = 0;
  try {
    bytes = cuda_workspace_bytes(logits, target, grad);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the call will say the same
  }
  Staging staging(logits.input, logits.weight, logits.bias, target, grad.input, grad.weight,
                  grad.bias, others...);
  if constexpr (requires { options.weight; }) {
    staging.add(options.weight);
    staging.add(options.device_totals);
  }
  staging.run(options.cuda, call, bytes);
}

inline CrossEntropyResult linear_cross_entropy(LinearLogits logits, ConstView target,
                                               LinearCrossEntropyOutputs outputs,
                                               CrossEntropyOptions options = {}) {
  CrossEntropyResult result;
  fused([&] { result = samedice::linear_cross_entropy(logits, target, outputs, options); }, logits,
        target, outputs.grad, options, outputs.loss, outputs.z_loss);
  return result;
}

inline void linear_cross_entropy_backward(LinearLogits logits, ConstView target,
                                          CrossEntropyUpstream upstream, LinearGradients grad,
                                          CrossEntropyOptions options,
                                          std::span<const RowSummary> given = {}) {
  fused(
      [&] {
        samedice::linear_cross_entropy_backward(logits, target, upstream, grad, options, given);
      },
      logits, target, grad, options, upstream.loss, upstream.z_loss, given);
}

inline void linear_cross_entropy_summarize(LinearLogits logits, ConstView target,
                                           std::span<RowSummary> summaries,
                                           CrossEntropyOptions options) {
  LinearGradients none;
  fused([&] { samedice::linear_cross_entropy_summarize(logits, target, summaries, options); },
        logits, target, none, options, summaries);
}

inline void linear_token_stats(LinearLogits logits, ConstView target, TokenStatsOutputs outputs,
                               TokenStatsOptions options) {
  LinearGradients none;
  fused([&] { samedice::linear_token_stats(logits, target, outputs, options); }, logits, target,
        none, options, outputs.log_prob, outputs.entropy, outputs.lse, outputs.argmax);
}

inline void linear_token_stats_backward(LinearLogits logits, ConstView target,
                                        TokenStatsUpstream upstream, LinearGradients grad,
                                        TokenStatsOptions options) {
  fused([&] { samedice::linear_token_stats_backward(logits, target, upstream, grad, options); },
        logits, target, grad, options, upstream.log_prob, upstream.entropy, upstream.lse);
}

inline void linear_token_stats_summarize(LinearLogits logits, ConstView target,
                                         std::span<RowSummary> summaries,
                                         TokenStatsOptions options) {
  LinearGradients none;
  fused([&] { samedice::linear_token_stats_summarize(logits, target, summaries, options); }, logits,
        target, none, options, summaries);
}

}  // namespace on
}  // namespace samedice::test
