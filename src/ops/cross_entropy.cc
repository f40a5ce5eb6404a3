#include "samedice/cross_entropy.h"

#include <cmath>
#include <utility>

#include "cpu/cross_entropy.h"
#include "cuda/back_end.h"
#include "ops/softmax_call.h"

namespace samedice {
namespace {

class Call {
  // First, because `softmax` refers to it.
  plan::CrossEntropy plan_;
  const CrossEntropyOptions& options_;

 public:
  Call(std::string_view op, const CrossEntropyOptions& options)
      : options_(options), softmax(op, options.check_only, plan_.softmax, options.cuda) {
    softmax.check_loss_options(options);
    softmax.transform(options.logit_scale, options.softcap);
    plan_.softmax.smoothing = options.label_smoothing;
    plan_.scale.z_factor = options.z_loss;
    plan_.scale.z_loss_in_loss = options.z_loss_in_loss;
    plan_.reduced = options.reduction != Reduction::none;
  }

  void inputs(std::string_view name, const ConstView& logits, const ConstView& target) {
    softmax.logits(name, logits, options_.class_axis, options_.slice);
    softmax.target(target, options_.ignore_index, true);
    option_tensors();
  }

  void targets_alone(const ConstView& target, std::int64_t classes) {
    softmax.no_logits(target, classes);
    softmax.target(target, options_.ignore_index, false);
    option_tensors();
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
    plan_.wants_loss = false;
  }

  void outputs(const CrossEntropyOutputs& outputs) {
    softmax.row_output("loss", outputs.loss, plan_.reduced);
    softmax.row_output("z_loss", outputs.z_loss, plan_.reduced);
    softmax.row_output("lse", outputs.lse);
    if (outputs.log_probs) softmax.log_probs(*outputs.log_probs);
    if (outputs.grad) softmax.grad(*outputs.grad);
    if (!outputs.summaries.empty()) softmax.summaries(outputs.summaries);
    plan_.loss = outputs.loss;
    plan_.z_loss = outputs.z_loss;
    plan_.lse = outputs.lse;
  }

  void find_totals(TargetTotals* totals) {
    softmax.totals_output("totals", totals);
    if (options_.check_only) return;
    if (options_.cuda) {
      softmax.workspace();
      return cuda::cross_entropy_totals(plan_.softmax, totals, *options_.cuda);
    }
    *totals = softmax.scan_targets(options_.bad_target_is_nan).totals;
  }

  CrossEntropyResult run() {
    if (options_.check_only) return {};
    const CrossEntropyResult result = options_.cuda ? run_on_gpu() : run_on_cpu();
    softmax.fill_padding();
    return result;
  }

  ops::SoftmaxCall softmax;

 private:
  void option_tensors() {
    softmax.weight(options_.weight);
    if (options_.device_totals != nullptr)
      softmax.totals_input("device_totals", options_.device_totals);
  }

  void set_divisors(const TargetTotals& own) {
    const double divisor = options_.divisor.value_or(1);
    const TargetTotals totals =
        ops::is_mean(options_) ? options_.totals.value_or(own) : TargetTotals{divisor, divisor};
    plan_.scale.loss_divisor = totals.weight;
    plan_.scale.z_divisor = totals.count;
  }

  CrossEntropyResult run_on_cpu() {
    const plan::TargetScan scan = softmax.scan_targets(options_.bad_target_is_nan);
    softmax.widen_logits();
    set_divisors(scan.totals);
    CrossEntropyResult result = cpu::cross_entropy(plan_);
    result.bad_targets = scan.bad_count;
    return result;
  }

  CrossEntropyResult run_on_gpu() {
    softmax.workspace();
    softmax.widen_logits();
    // Right for probabilities. The device adds up index targets itself.
    const auto rows = static_cast<double>(element_count(softmax.row_shape()));
    set_divisors({rows, rows});
    const cuda::Mean mean{ops::needs_totals(options_) && !plan_.softmax.probabilities,
                          ops::is_mean(options_) ? options_.device_totals : nullptr};
    cuda::cross_entropy(plan_, mean, *options_.cuda);
    return {NAN, NAN, -1};
  }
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
  ops::Check("cross_entropy_totals")
      .require(
          !options.cuda || options.check_only,
          "cuda is set; a GPU cannot return the totals, so pass an address in its memory for them");
  TargetTotals totals;
  cross_entropy_totals(target, classes, &totals, options);
  return totals;
}

void cross_entropy_totals(const ConstView& target, std::int64_t classes, TargetTotals* totals,
                          const CrossEntropyOptions& options) {
  Call call("cross_entropy_totals", options);
  call.targets_alone(target, classes);
  call.find_totals(totals);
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
  call.softmax.check.require(!outputs.log_probs && !outputs.grad && outputs.summaries.empty(),
                             "outputs asks for log_probs, grad or summaries; without the logits "
                             "only loss, z_loss and lse can be given");
  call.targets_alone(target, classes);
  call.softmax.given(summaries);
  call.outputs(outputs);
  return call.run();
}

}  // namespace samedice
