#include "samedice/linear_cross_entropy.h"

#include <algorithm>
#include <vector>

#include "cpu/linear_cross_entropy.h"
#include "cpu/row_values.h"
#include "ops/linear_call.h"

namespace samedice {
namespace {

using plan::LinearChunk;

// A chunk's share of an upstream gradient.
class ChunkUpstream {
 public:
  explicit ChunkUpstream(const std::optional<ConstView>& whole, bool reduced = false)
      : whole_(whole), reduced_(reduced) {}

  std::optional<ConstView> of(const LinearChunk& chunk) {
    if (!whole_ || reduced_) return whole_;
    const cpu::RowReader reader(whole_);
    values_.resize(chunk.rows.size());
    for (std::size_t i = 0; i < values_.size(); ++i) reader.read(chunk.rows[i], 1, &values_[i], 0);
    return ConstView(values_.data(), {std::ssize(values_)});
  }

 private:
  std::optional<ConstView> whole_;
  bool reduced_;
  std::vector<double> values_;
};

std::vector<RowSummary> summaries_of(const LinearChunk& chunk, std::span<const RowSummary> all) {
  std::vector<RowSummary> some(all.empty() ? 0 : chunk.rows.size());
  for (std::size_t i = 0; i < some.size(); ++i) some[i] = all[chunk.rows[i]];
  return some;
}

// Fills `all` through summarize(chunk, the chunk's summaries).
template <class Summarize>
void summarize_chunks(const ops::LinearCall& call, std::span<RowSummary> all, Summarize summarize) {
  std::fill(all.begin(), all.end(), RowSummary{});
  std::vector<RowSummary> some;
  cpu::walk_linear(call.plan(), [&](const LinearChunk& chunk) {
    some.resize(chunk.rows.size());
    summarize(chunk, std::span(some));
    for (std::size_t i = 0; i < some.size(); ++i) all[chunk.rows[i]] = some[i];
  });
}

CrossEntropyOptions for_chunks(CrossEntropyOptions options, const ops::LinearCall& call) {
  options.class_axis = -1;
  options.slice = call.slice();
  options.totals = options.totals.value_or(call.scan().totals);
  return options;
}

TokenStatsOptions for_chunks(TokenStatsOptions options, const ops::LinearCall& call) {
  options.class_axis = -1;
  options.slice = call.slice();
  return options;
}

ops::LinearCall token_stats_call(std::string_view op, const LinearLogits& logits,
                                 const ConstView& target, const TokenStatsOptions& options) {
  const CrossEntropyOptions shared{.ignore_index = options.ignore_index,
                                   .logit_scale = options.logit_scale,
                                   .softcap = options.softcap,
                                   .class_axis = options.class_axis,
                                   .slice = options.slice};
  return {op, logits, target, shared, false};
}

void summarize_token_stats(const ops::LinearCall& call, std::span<RowSummary> summaries,
                           const TokenStatsOptions& options) {
  summarize_chunks(call, summaries, [&](const LinearChunk& chunk, std::span<RowSummary> some) {
    token_stats_summarize(chunk.logits, chunk.target, some, for_chunks(options, call));
  });
}

CrossEntropyResult finish_loss(const ops::LinearCall& call, std::span<const RowSummary> summaries,
                               const CrossEntropyOutputs& outputs, CrossEntropyOptions options) {
  ConstView target = call.plan().target;
  const std::int64_t any_class = 0;
  if (is_floating(target.dtype)) {
    // The summaries hold the whole loss of probabilities, as they do for a wholly smoothed index.
    target = ops::broadcast(&any_class, DType::i64, call.row_shape());
    options.label_smoothing = 1;
    options.ignore_index = -1;
    options.weight.reset();
    return cross_entropy_from_summaries(summaries, target, 1, outputs, options);
  }
  return cross_entropy_from_summaries(summaries, target, call.slice().total, outputs, options);
}

}  // namespace

CrossEntropyResult linear_cross_entropy(const LinearLogits& logits, const ConstView& target,
                                        const LinearCrossEntropyOutputs& outputs,
                                        const CrossEntropyOptions& options) {
  ops::LinearCall call("linear_cross_entropy", logits, target, options, true);
  const bool reduced = options.reduction != Reduction::none;
  call.given({});
  call.row_output("loss", outputs.loss, reduced);
  call.row_output("z_loss", outputs.z_loss, reduced);
  call.gradients(outputs.grad);
  if (options.check_only) return {};

  const CrossEntropyOptions chunked = for_chunks(options, call);
  const bool wants_gradient = outputs.grad.input || outputs.grad.weight || outputs.grad.bias;
  std::vector<RowSummary> summaries(element_count(call.row_shape()));
  summarize_chunks(call, summaries, [&](const LinearChunk& chunk, std::span<RowSummary> some) {
    cross_entropy_summarize(chunk.logits, chunk.target, some, chunked);
    if (!wants_gradient) return;
    cross_entropy_backward(chunk.logits, chunk.target, {}, chunk.logits, chunked, some);
  });
  return finish_loss(call, summaries, {.loss = outputs.loss, .z_loss = outputs.z_loss}, chunked);
}

std::int64_t linear_cross_entropy_backward(const LinearLogits& logits, const ConstView& target,
                                           const CrossEntropyUpstream& upstream,
                                           const LinearGradients& grad,
                                           const CrossEntropyOptions& options,
                                           std::span<const RowSummary> summaries) {
  ops::LinearCall call("linear_cross_entropy_backward", logits, target, options, true);
  const bool reduced = options.reduction != Reduction::none;
  call.given(summaries);
  call.row_input("upstream.loss", upstream.loss, reduced);
  call.row_input("upstream.z_loss", upstream.z_loss, reduced);
  call.gradients(grad);
  if (options.check_only) return 0;

  const CrossEntropyOptions chunked = for_chunks(options, call);
  ChunkUpstream loss(upstream.loss, reduced);
  ChunkUpstream z_loss(upstream.z_loss, reduced);
  cpu::walk_linear(call.plan(), [&](const LinearChunk& chunk) {
    cross_entropy_backward(chunk.logits, chunk.target, {loss.of(chunk), z_loss.of(chunk)},
                           chunk.logits, chunked, summaries_of(chunk, summaries));
  });
  return call.scan().bad_count;
}

void linear_cross_entropy_summarize(const LinearLogits& logits, const ConstView& target,
                                    std::span<RowSummary> summaries,
                                    const CrossEntropyOptions& options) {
  ops::LinearCall call("linear_cross_entropy_summarize", logits, target, options, true);
  call.summaries(summaries);
  if (options.check_only) return;
  summarize_chunks(call, summaries, [&](const LinearChunk& chunk, std::span<RowSummary> some) {
    cross_entropy_summarize(chunk.logits, chunk.target, some, for_chunks(options, call));
  });
}

void linear_token_stats(const LinearLogits& logits, const ConstView& target,
                        const TokenStatsOutputs& outputs, const TokenStatsOptions& options) {
  ops::LinearCall call = token_stats_call("linear_token_stats", logits, target, options);
  call.given({});
  call.row_output("log_prob", outputs.log_prob);
  call.row_output("entropy", outputs.entropy);
  call.row_output("lse", outputs.lse);
  call.index_output("argmax", outputs.argmax);
  std::vector<RowSummary> summaries(element_count(call.row_shape()));
  summarize_token_stats(call, summaries, options);
  token_stats_from_summaries(summaries, call.plan().target, call.slice().total, outputs, options);
}

void linear_token_stats_backward(const LinearLogits& logits, const ConstView& target,
                                 const TokenStatsUpstream& upstream, const LinearGradients& grad,
                                 const TokenStatsOptions& options,
                                 std::span<const RowSummary> summaries) {
  ops::LinearCall call = token_stats_call("linear_token_stats_backward", logits, target, options);
  call.given(summaries);
  call.row_input("upstream.log_prob", upstream.log_prob);
  call.row_input("upstream.entropy", upstream.entropy);
  call.row_input("upstream.lse", upstream.lse);
  call.gradients(grad);
  ChunkUpstream log_prob(upstream.log_prob);
  ChunkUpstream entropy(upstream.entropy);
  ChunkUpstream lse(upstream.lse);
  cpu::walk_linear(call.plan(), [&](const LinearChunk& chunk) {
    token_stats_backward(chunk.logits, chunk.target,
                         {log_prob.of(chunk), entropy.of(chunk), lse.of(chunk)}, chunk.logits,
                         for_chunks(options, call), summaries_of(chunk, summaries));
  });
}

void linear_token_stats_summarize(const LinearLogits& logits, const ConstView& target,
                                  std::span<RowSummary> summaries,
                                  const TokenStatsOptions& options) {
  ops::LinearCall call = token_stats_call("linear_token_stats_summarize", logits, target, options);
  call.summaries(summaries);
  summarize_token_stats(call, summaries, options);
}

}  // namespace samedice
