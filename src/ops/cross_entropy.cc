#include "samedice/cross_entropy.h"

#include <cmath>
#include <utility>

#include "cpu/cross_entropy.h"
#include "ops/softmax_call.h"

namespace samedice {
namespace {

class Call {
  // First, because `softmax` refers to it.
  plan::CrossEntropy plan_;
  const CrossEntropyOptions& options_;

 public:
  Call(std::string_view op, const CrossEntropyOptions& options)
      : options_(options), softmax(op, options.check_only, plan_.softmax) {
    const ops::Check& check = softmax.check;
    check.require(options.reduction >= Reduction::mean && options.reduction <= Reduction::none,
                  "reduction is ", static_cast<int>(options.reduction),
                  "; it must be mean, sum or none");
    check.require(options.label_smoothing >= 0 && options.label_smoothing <= 1,
                  "label_smoothing is ", options.label_smoothing, "; it must be in [0, 1]");
    check.require(options.z_loss >= 0 && std::isfinite(options.z_loss), "z_loss is ",
                  options.z_loss, "; it must be finite and at least 0");
    const double divisor = options.divisor.value_or(1);
    check.require(divisor > 0 && std::isfinite(divisor), "divisor is ", divisor,
                  "; it must be finite and above 0");
    softmax.transform(options.logit_scale, options.softcap);
    plan_.softmax.smoothing = options.label_smoothing;
    plan_.z_factor = options.z_loss;
    plan_.z_loss_in_loss = options.z_loss_in_loss;
    plan_.reduced = options.reduction != Reduction::none;
  }

  void inputs(std::string_view name, const ConstView& logits, const ConstView& target) {
    softmax.logits(name, logits, options_.class_axis, options_.slice);
    softmax.target(target, options_.ignore_index, true);
    softmax.weight(options_.weight);
  }

  void targets_alone(const ConstView& target, std::int64_t classes) {
    softmax.no_logits(target, classes);
    softmax.target(target, options_.ignore_index, false);
    softmax.weight(options_.weight);
  }

  void normalized(const std::optional<ConstView>& lse) {
    softmax.check.require(!options_.softcap, "softcap is ", options_.softcap.value_or(0),
                          "; log-probabilities do not give its derivative, so it must be absent");
    softmax.check.require(!options_.slice, "slice is set; it must be absent");
    softmax.check.require(lse || options_.z_loss == 0, "lse is absent; z_loss ", options_.z_loss,
                          " needs it");
    plan_.softmax.normalized = true;
    plan_.applied_scale = std::exchange(plan_.softmax.transform.scale, 1);
    plan_.known_lse = softmax.row_input("lse", lse);
  }

  void backward(const CrossEntropyUpstream& upstream, const View& grad) {
    plan_.upstream = {softmax.row_input("upstream.loss", upstream.loss, plan_.reduced),
                      softmax.row_input("upstream.z_loss", upstream.z_loss, plan_.reduced)};
    softmax.grad(grad);
  }

  void outputs(const CrossEntropyOutputs& outputs) {
    softmax.row_output("loss", outputs.loss, plan_.reduced);
    softmax.row_output("z_loss", outputs.z_loss, plan_.reduced);
    softmax.row_output("lse", outputs.lse);
    if (outputs.log_probs) softmax.log_probs(*outputs.log_probs);
    if (outputs.grad) softmax.grad(*outputs.grad);
    plan_.loss = outputs.loss;
    plan_.z_loss = outputs.z_loss;
    plan_.lse = outputs.lse;
  }

  CrossEntropyResult run() {
    if (options_.check_only) return {};
    const plan::TargetScan scan = softmax.scan_targets(options_.bad_target_is_nan);
    if (options_.divisor) {
      plan_.loss_divisor = plan_.z_divisor = *options_.divisor;
    } else if (options_.reduction == Reduction::mean) {
      const TargetTotals totals = options_.totals.value_or(scan.totals);
      plan_.loss_divisor = totals.weight;
      plan_.z_divisor = totals.count;
    }
    CrossEntropyResult result = cpu::cross_entropy(plan_);
    softmax.fill_padding();
    result.bad_targets = scan.bad_count;
    return result;
  }

  ops::SoftmaxCall softmax;
};

}  // namespace

CrossEntropyResult cross_entropy(const ConstView& logits, const ConstView& target,
                                 const CrossEntropyOutputs& outputs,
                                 const CrossEntropyOptions& options) {
  Call call("cross_entropy", options);
  call.inputs("logits", logits, target);
  call.softmax.require_whole_rows("a part of the vocabulary goes to cross_entropy_summarize");
  call.outputs(outputs);
  return call.run();
}

std::int64_t cross_entropy_backward(const ConstView& logits, const ConstView& target,
                                    const CrossEntropyUpstream& upstream, const View& grad,
                                    const CrossEntropyOptions& options,
                                    std::span<const RowSummary> summaries) {
  Call call("cross_entropy_backward", options);
  call.inputs("logits", logits, target);
  call.softmax.given(summaries);
  call.softmax.require_whole_rows("a part of the vocabulary needs the merged summaries");
  call.backward(upstream, grad);
  return call.run().bad_targets;
}

std::int64_t cross_entropy_backward_from_log_probs(
    const ConstView& log_probs, const std::optional<ConstView>& lse, const ConstView& target,
    const CrossEntropyUpstream& upstream, const View& grad, const CrossEntropyOptions& options) {
  Call call("cross_entropy_backward_from_log_probs", options);
  call.inputs("log_probs", log_probs, target);
  call.normalized(lse);
  call.backward(upstream, grad);
  return call.run().bad_targets;
}

TargetTotals cross_entropy_totals(const ConstView& target, std::int64_t classes,
                                  const CrossEntropyOptions& options) {
  Call call("cross_entropy_totals", options);
  call.targets_alone(target, classes);
  if (options.check_only) return {};
  return call.softmax.scan_targets(options.bad_target_is_nan).totals;
}

void cross_entropy_totals(const ConstView& target, std::int64_t classes, TargetTotals* totals,
                          const CrossEntropyOptions& options) {
  *totals = cross_entropy_totals(target, classes, options);
}

void cross_entropy_summarize(const ConstView& logits, const ConstView& target,
                             std::span<RowSummary> summaries, const CrossEntropyOptions& options) {
  Call call("cross_entropy_summarize", options);
  call.inputs("logits", logits, target);
  call.softmax.summaries(summaries);
  call.run();
}

CrossEntropyResult cross_entropy_from_summaries(std::span<const RowSummary> summaries,
                                                const ConstView& target, std::int64_t classes,
                                                const CrossEntropyOutputs& outputs,
                                                const CrossEntropyOptions& options) {
  Call call("cross_entropy_from_summaries", options);
  call.softmax.check.require(!outputs.log_probs && !outputs.grad,
                             "outputs asks for log_probs or grad; without the logits only loss, "
                             "z_loss and lse can be given");
  call.targets_alone(target, classes);
  call.softmax.given(summaries);
  call.outputs(outputs);
  return call.run();
}

}  // namespace samedice
