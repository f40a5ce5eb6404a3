// aclnnCrossEntropyLoss and aclnnCrossEntropyLossGrad.
#include "samedice/cross_entropy.h"

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "aclnnop/aclnn_cross_entropy_loss.h"
#include "aclnnop/aclnn_cross_entropy_loss_grad.h"
#include "executor.h"
#include "gpu.h"

namespace samedice::acl {
namespace {

// The scalar arguments that both operators have.
struct Settings {
  const char* reduction;
  std::int64_t ignore_index;
  double label_smoothing;
  double z_scale;
};

Reduction parse_reduction(const char* text) {
  const std::string_view name = text != nullptr ? text : "mean";
  if (name == "mean") return Reduction::mean;
  if (name == "sum") return Reduction::sum;
  // The vendor's page has both spellings.
  if (name == "none" || name == "None") return Reduction::none;
  refuse("reduction", '"' + std::string(name) + '"', R"("mean", "sum" or "none")");
}

struct Problem {
  Dims shape;  // [N, C]
  Dims per_row;
  Dims loss_shape;
  CrossEntropyOptions options;
};

// Checks what the operators have in common. `scores` are the logits or the log-probabilities.
Problem describe(Operand& scores, Operand& target, Operand& weight, const Settings& settings) {
  const Dims shape = scores.use_floating().shape;
  if (shape.size() != 2 || shape[1] == 0) {
    refuse(std::string("the shape of ") + scores.name(), to_string(shape), "[N, C] with C above 0");
  }
  target.use({ACL_INT64});
  target.require_shape({shape[0]});
  if (weight.handle() != nullptr) {
    weight.use({ACL_FLOAT});
    weight.require_shape({shape[1]});
  }
  if (settings.ignore_index >= shape[1]) {
    refuse("ignoreIndex", std::to_string(settings.ignore_index),
           "below the number of classes, " + std::to_string(shape[1]));
  }
  if (!(settings.label_smoothing >= 0 && settings.label_smoothing <= 1)) {
    refuse("labelSmoothing", to_text(settings.label_smoothing), "in [0, 1]");
  }
  if (!(settings.z_scale >= 0 && settings.z_scale < 1)) {
    refuse("lseSquareScaleForZloss", to_text(settings.z_scale), "in [0, 1)");
  }
  const Reduction reduction = parse_reduction(settings.reduction);
  return {.shape = shape,
          .per_row = {shape[0]},
          .loss_shape = {reduction == Reduction::none ? shape[0] : 1},
          .options = {.ignore_index = settings.ignore_index,
                      .reduction = reduction,
                      .label_smoothing = settings.label_smoothing,
                      .z_loss = settings.z_scale,
                      .z_loss_in_loss = false,
                      .bad_target_is_nan = true}};
}

// On a GPU the workspace holds slack for alignment, the count of bad targets, and then samedice's.
constexpr std::size_t workspace_alignment = 16;

Plan plan_for(Operands operands, const Problem& problem) {
  Plan plan(std::move(operands));
  plan.elements = element_count(problem.shape);
  if (gpu() != nullptr) {
    plan.workspace_bytes =
        2 * workspace_alignment + cuda_workspace_bytes(problem.shape[0], problem.shape[1]);
  }
  return plan;
}

CrossEntropyOptions for_call(const Problem& problem, const Operand& weight, const Call& call) {
  CrossEntropyOptions options = problem.options;
  options.weight = weight.view_if_used();
  options.check_only = call.check_only;
  options.cuda = call.cuda;
  if (!options.cuda) return options;
  auto* start = static_cast<std::byte*>(call.workspace);
  start += -reinterpret_cast<std::uintptr_t>(start) % workspace_alignment;
  options.cuda->bad_targets = reinterpret_cast<std::int64_t*>(start);
  options.cuda->workspace = std::span(start + workspace_alignment,
                                      cuda_workspace_bytes(problem.shape[0], problem.shape[1]));
  return options;
}

// Fails the task once its NaNs are written. The strict check supplies the target and its place.
void report_bad_targets(std::int64_t count, ConstView target, std::int64_t classes,
                        const CrossEntropyOptions& options) {
  if (options.cuda) gpu()->copy(&count, options.cuda->bad_targets, sizeof count);
  if (count == 0) return;
  std::vector<std::int64_t> on_host;
  if (options.cuda) {
    const std::int64_t reach = (target.shape[0] - 1) * target.strides[0];
    const std::int64_t lowest = std::min<std::int64_t>(reach, 0);
    on_host.resize(std::abs(reach) + 1);
    gpu()->copy(on_host.data(), static_cast<const std::int64_t*>(target.data) + lowest,
                on_host.size() * sizeof(std::int64_t));
    target.data = on_host.data() - lowest;
  }
  cross_entropy_totals(target, classes, {.ignore_index = options.ignore_index});
  throw Failure(ACL_ERROR_RT_PARAM_INVALID, "a target was out of range, and has since changed");
}

Plan plan_loss(Operands operands, const Settings& settings, bool return_z_loss) {
  enum { input, target, weight, loss, log_prob, z_loss, lse };
  const Problem problem = describe(operands[input], operands[target], operands[weight], settings);
  operands[loss].use_like(operands[input], problem.loss_shape);
  operands[log_prob].use_like(operands[input], problem.shape);
  if (return_z_loss) operands[z_loss].use_like(operands[input], problem.loss_shape);
  if (settings.z_scale != 0 && !operands[lse].is_absent()) {
    operands[lse].use_like(operands[input], problem.per_row);
  }

  Plan plan = plan_for(std::move(operands), problem);
  plan.kernel = [problem](const Call& call) {
    const Operands& tensors = call.operands;
    const CrossEntropyOptions options = for_call(problem, tensors[weight], call);
    const CrossEntropyOutputs outputs{.loss = tensors[loss].view(),
                                      .z_loss = tensors[z_loss].view_if_used(),
                                      .lse = tensors[lse].view_if_used(),
                                      .log_probs = tensors[log_prob].view()};
    const View targets = tensors[target].view();
    const CrossEntropyResult result =
        cross_entropy(tensors[input].view(), targets, outputs, options);
    report_bad_targets(result.bad_targets, targets, problem.shape[1], options);
  };
  return plan;
}

// Autograd may hand a reduced loss's gradient over with no dimensions.
void use_upstream(Operand& gradient, const Operand& log_prob, const Problem& problem) {
  const bool scalar =
      gradient.use_floating().rank() == 0 && problem.options.reduction != Reduction::none;
  gradient.use_like(log_prob, scalar ? Dims{} : problem.loss_shape);
}

Plan plan_grad(Operands operands, const Settings& settings) {
  enum { grad_loss, log_prob, target, weight, grad_z_loss, lse, x_grad };
  Problem problem = describe(operands[log_prob], operands[target], operands[weight], settings);
  use_upstream(operands[grad_loss], operands[log_prob], problem);
  operands[x_grad].use_like(operands[log_prob], problem.shape);
  if (settings.z_scale != 0 && !operands[grad_z_loss].is_absent()) {
    use_upstream(operands[grad_z_loss], operands[log_prob], problem);
    operands[lse].use_like(operands[log_prob], problem.per_row);
  } else {
    problem.options.z_loss = 0;
  }

  Plan plan = plan_for(std::move(operands), problem);
  plan.kernel = [problem](const Call& call) {
    const Operands& tensors = call.operands;
    const CrossEntropyOptions options = for_call(problem, tensors[weight], call);
    const CrossEntropyUpstream upstream{.loss = tensors[grad_loss].view(),
                                        .z_loss = tensors[grad_z_loss].view_if_used()};
    const View targets = tensors[target].view();
    const std::int64_t bad_targets =
        cross_entropy_backward_from_log_probs(tensors[log_prob].view(), tensors[lse].view_if_used(),
                                              targets, upstream, tensors[x_grad].view(), options);
    report_bad_targets(bad_targets, targets, problem.shape[1], options);
  };
  return plan;
}

}  // namespace
}  // namespace samedice::acl

using namespace samedice::acl;

aclnnStatus aclnnCrossEntropyLossGetWorkspaceSize(
    const aclTensor* input, const aclTensor* target, const aclTensor* weightOptional,
    char* reductionOptional, int64_t ignoreIndex, double labelSmoothing,
    double lseSquareScaleForZloss, bool returnZloss, const aclTensor* lossOut,
    const aclTensor* logProbOut, const aclTensor* zlossOut, const aclTensor* lseForZlossOut,
    uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(__func__, "aclnnCrossEntropyLoss", workspaceSize, executor, [&] {
    return plan_loss(find_operands({{"input", input, Role::input},
                                    {"target", target, Role::input},
                                    {"weightOptional", weightOptional, Role::optional_input},
                                    {"lossOut", lossOut, Role::output},
                                    {"logProbOut", logProbOut, Role::output},
                                    {"zlossOut", zlossOut, Role::optional_output},
                                    {"lseForZlossOut", lseForZlossOut, Role::optional_output}}),
                     {reductionOptional, ignoreIndex, labelSmoothing, lseSquareScaleForZloss},
                     returnZloss);
  });
}

aclnnStatus aclnnCrossEntropyLossGradGetWorkspaceSize(
    const aclTensor* gradLoss, const aclTensor* logProb, const aclTensor* target,
    const aclTensor* weightOptional, const aclTensor* gradZlossOptional,
    const aclTensor* lseForZlossOptional, char* reductionOptional, int64_t ignoreIndex,
    double labelSmoothing, double lseSquareScaleForZloss, const aclTensor* xGradOut,
    uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(__func__, "aclnnCrossEntropyLossGrad", workspaceSize, executor, [&] {
    return plan_grad(
        find_operands({{"gradLoss", gradLoss, Role::input},
                       {"logProb", logProb, Role::input},
                       {"target", target, Role::input},
                       {"weightOptional", weightOptional, Role::optional_input},
                       {"gradZlossOptional", gradZlossOptional, Role::optional_input},
                       {"lseForZlossOptional", lseForZlossOptional, Role::optional_input},
                       {"xGradOut", xGradOut, Role::output}}),
        {reductionOptional, ignoreIndex, labelSmoothing, lseSquareScaleForZloss});
  });
}

aclnnStatus aclnnCrossEntropyLoss(void* workspace, uint64_t workspaceSize, aclOpExecutor* executor,
                                  aclrtStream stream) {
  return second_phase(__func__, workspace, workspaceSize, executor, stream);
}

aclnnStatus aclnnCrossEntropyLossGrad(void* workspace, uint64_t workspaceSize,
                                      aclOpExecutor* executor, aclrtStream stream) {
  return second_phase(__func__, workspace, workspaceSize, executor, stream);
}
