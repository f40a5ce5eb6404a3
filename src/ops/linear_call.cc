#include "ops/linear_call.h"

#include <algorithm>

#include "ops/softmax_call.h"
#include "plan/axes.h"

namespace samedice::ops {
namespace {

// `count` places along `axis`, from `first` on.
template <class Void>
BasicView<Void> narrowed(BasicView<Void> view, int axis, std::int64_t first, std::int64_t count) {
  view.shape[axis] = count;
  if (view.data != nullptr && view.size() > 0) {
    view.data = plan::element(view, first * view.strides[axis]);
  }
  return view;
}

}  // namespace

LinearCall::LinearCall(std::string_view op, const LinearLogits& logits, const ConstView& target,
                       const CrossEntropyOptions& options, bool allow_probabilities)
    : RowCall(op, options.check_only, options.cuda), op_(op), whole_(logits), options_(options) {
  layer(logits, options.class_axis);
  slice_ = options.slice.value_or(ClassSlice{0, classes_});
  check_slice(slice_);
  classes_ = std::clamp<std::int64_t>(slice_.total - slice_.first, 0, classes_);
  plan_.logits.weight = narrowed(logits.weight, 0, 0, classes_);
  if (logits.bias) plan_.logits.bias = narrowed(*logits.bias, 0, 0, classes_);
  plan_.ignore_index = options.ignore_index;
  this->target(target, logits.input.shape, allow_probabilities);
  check_loss_options(options);
  check_transform(options.logit_scale, options.softcap);
  class_weight(options.weight, slice_.total);
  if (options.device_totals != nullptr) totals_input("device_totals", options.device_totals);
  scan_targets();
}

void LinearCall::layer(const LinearLogits& logits, int class_axis) {
  input("logits.input", logits.input);
  input("logits.weight", logits.weight);
  check.floating("logits.input", logits.input.dtype);
  check.floating("logits.weight", logits.weight.dtype);
  const int rank = logits.input.rank();
  check.require(rank >= 1, "logits.input has shape []; it must have an axis of features");
  const std::int64_t width = logits.input.shape[rank - 1];
  check.require(logits.weight.rank() == 2 && logits.weight.shape[1] == width,
                "logits.weight has shape ", logits.weight.shape, "; it must be [classes, ", width,
                "], as wide as the input");
  classes_ = logits.weight.shape[0];
  if (logits.bias) {
    input("logits.bias", *logits.bias);
    check.floating("logits.bias", logits.bias->dtype);
    check.shape("logits.bias", logits.bias->shape, {classes_}, "one for each class");
  }
  check.require(static_cast<bool>(logits.multiply),
                "logits.multiply is empty; it must be a function, such as cblas_multiply");
  check.require(logits.memory_budget > 0, "logits.memory_budget is ", logits.memory_budget,
                "; it must be above 0");
  check.require(class_axis == -1 || class_axis == rank - 1, "class_axis is ", class_axis,
                "; it must be -1, since a linear layer puts the classes last");
  check.require(logits.shift == 0 || (logits.shift > 0 && rank >= 2), "logits.shift is ",
                logits.shift, " for an input of shape ", logits.input.shape,
                "; it must be at least 0, and 0 without an axis of positions");

  plan_.logits = logits;
  if (logits.shift > 0) {
    const std::int64_t left =
        std::max<std::int64_t>(logits.input.shape[rank - 2] - logits.shift, 0);
    plan_.logits.input = narrowed(logits.input, rank - 2, 0, left);
  }
  row_shape_ = plan_.logits.input.shape.without(rank - 1);
}

void LinearCall::target(const ConstView& target, const Dims& input_shape,
                        bool allow_probabilities) {
  input("target", target);
  const int last = input_shape.size() - 1;
  plan_.target = target;
  if (allow_probabilities && is_floating(target.dtype)) {
    Dims shape = input_shape;
    shape[last] = whole_.weight.shape[0];
    check.shape("target", target.shape, shape, "the logits', since it holds probabilities");
    plan_.target = narrowed(target, last, 0, classes_);
  } else {
    check_index_target(target, input_shape.without(last));
  }
  if (whole_.shift > 0) {
    plan_.target = narrowed(plan_.target, last - 1, whole_.shift, row_shape_[last - 1]);
  }
}

void LinearCall::scan_targets() {
  const auto rows = static_cast<double>(element_count(row_shape_));
  scan_.totals = {rows, rows};
  if (options_.check_only || options_.cuda || is_floating(plan_.target.dtype)) return;
  plan::Softmax targets;
  SoftmaxCall call(op_, false, targets, options_.cuda);
  call.no_logits(plan_.target, slice_.total);
  call.target(plan_.target, options_.ignore_index, false);
  call.weight(options_.weight);
  scan_ = call.scan_targets(options_.bad_target_is_nan);
}

void LinearCall::given(std::span<const RowSummary> summaries) {
  plan_.given = summaries;
  if (!summaries.empty()) return input("summaries", summary_view(summaries));
  check.require(classes_ == slice_.total || element_count(row_shape_) == 0, "slice covers ",
                classes_, " of ", slice_.total,
                " classes; a part of the vocabulary is summarized first, and its backward needs "
                "the merged summaries");
}

void LinearCall::summaries(std::span<RowSummary> summaries) {
  output("summaries", summary_view(summaries));
  plan_.summaries = summaries;
}

void LinearCall::gradients(const LinearGradients& grad) {
  check.require(whole_.bias || !grad.bias,
                "grad.bias is present; without logits.bias it must be absent");
  // Checks a gradient, and cuts off it what was cut off its tensor.
  const auto like = [&](std::string_view name, View view, const Dims& whole, const Dims& used) {
    output(name, view);
    check.floating(name, view.dtype);
    check.shape(name, view.shape, whole, "that of the tensor it belongs to");
    view.shape = used;
    return view;
  };
  const LinearLogits& used = plan_.logits;
  if (grad.input) {
    plan_.grad.input = like("grad.input", *grad.input, whole_.input.shape, used.input.shape);
  }
  if (grad.weight) {
    plan_.grad.weight = like("grad.weight", *grad.weight, whole_.weight.shape, used.weight.shape);
  }
  if (grad.bias) {
    plan_.grad.bias = like("grad.bias", *grad.bias, whole_.bias->shape, used.bias->shape);
  }
  plan_.whole_grad = grad;
}

cuda::LinearWorkspace LinearCall::workspace_layout() const {
  const Dims& input = whole_.input.shape;
  const Dims& weight = whole_.weight.shape;
  const auto vectors =
      static_cast<double>(element_count(input.without(input.size() - 1)) + weight[0]);
  check.require((vectors + 8) * static_cast<double>(weight[1] + 8) < 0x1p55,
                "logits.input has shape ", input, " and logits.weight ", weight,
                "; on a GPU they must have under 2^55 elements");
  return {whole_, plan_.target.dtype, plan_.whole_grad};
}

void LinearCall::workspace(std::int64_t bytes) {
  check_workspace(*options_.cuda, bytes, "cuda_workspace_bytes(logits, target, grad)");
}

}  // namespace samedice::ops
