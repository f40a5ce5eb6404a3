#include "samedice/token_stats.h"

#include "cpu/token_stats.h"
#include "cuda/back_end.h"
#include "ops/softmax_call.h"

namespace samedice {
namespace {

class Call {
  // First, because `softmax` refers to it.
  plan::TokenStats plan_;
  const TokenStatsOptions& options_;

 public:
  Call(std::string_view op, const TokenStatsOptions& options)
      : options_(options), softmax(op, false, plan_.softmax, options.cuda) {
    softmax.transform(options.logit_scale, options.softcap);
  }

  void inputs(const ConstView& logits, const ConstView& target) {
    softmax.logits("logits", logits, options_.class_axis, options_.slice);
    softmax.target(target, options_.ignore_index, false);
  }

  void backward(const TokenStatsUpstream& upstream, const View& grad) {
    plan_.upstream = {softmax.row_input("upstream.log_prob", upstream.log_prob),
                      softmax.row_input("upstream.entropy", upstream.entropy),
                      softmax.row_input("upstream.lse", upstream.lse)};
    softmax.grad(grad);
  }

  void outputs(const TokenStatsOutputs& outputs) {
    softmax.row_output("log_prob", outputs.log_prob);
    softmax.row_output("entropy", outputs.entropy);
    softmax.row_output("lse", outputs.lse);
    softmax.index_output("argmax", outputs.argmax);
    plan_.outputs = outputs;
  }

  void run() {
    if (options_.cuda) {
      softmax.workspace();
      softmax.widen_logits();
      cuda::token_stats(plan_, *options_.cuda);
    } else {
      softmax.scan_targets(false);
      softmax.widen_logits();
      cpu::token_stats(plan_);
    }
    softmax.fill_padding();
  }

  ops::SoftmaxCall softmax;
};

}  // namespace

void token_stats(const ConstView& logits, const ConstView& target, const TokenStatsOutputs& outputs,
                 const TokenStatsOptions& options) {
  Call call("token_stats", options);
  call.inputs(logits, target);
  call.softmax.require_whole_rows("a part of the vocabulary goes to token_stats_summarize");
  call.outputs(outputs);
  call.run();
}

void token_stats_backward(const ConstView& logits, const ConstView& target,
                          const TokenStatsUpstream& upstream, const View& grad,
                          const TokenStatsOptions& options, std::span<const RowSummary> summaries) {
  Call call("token_stats_backward", options);
  call.inputs(logits, target);
  call.softmax.given(summaries);
  call.softmax.require_whole_rows("a part of the vocabulary needs the merged summaries");
  call.backward(upstream, grad);
  call.run();
}

void token_stats_summarize(const ConstView& logits, const ConstView& target,
                           std::span<RowSummary> summaries, const TokenStatsOptions& options) {
  Call call("token_stats_summarize", options);
  call.inputs(logits, target);
  call.softmax.summaries(summaries);
  call.run();
}

void token_stats_from_summaries(std::span<const RowSummary> summaries, const ConstView& target,
                                std::int64_t classes, const TokenStatsOutputs& outputs,
                                const TokenStatsOptions& options) {
  Call call("token_stats_from_summaries", options);
  call.softmax.no_logits(target, classes);
  call.softmax.target(target, options.ignore_index, false);
  call.softmax.given(summaries);
  call.outputs(outputs);
  call.run();
}

}  // namespace samedice
