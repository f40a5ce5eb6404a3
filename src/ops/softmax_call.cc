#include "ops/softmax_call.h"

#include <algorithm>
#include <cmath>

#include "cpu/copy.h"
#include "cpu/targets.h"
#include "cuda/back_end.h"
#include "math/convert.h"
#include "plan/dtypes.h"

namespace samedice::ops {
namespace {

// Sets the classes that follow those of `view`, up to `width`.
void fill_after(View view, std::int64_t width, float value, const std::optional<Cuda>& cuda) {
  const int last = view.rank() - 1;
  const std::int64_t used = view.shape[last];
  view.shape[last] = width - used;
  if (view.size() == 0) return;
  view.data = static_cast<char*>(view.data) + used * view.strides[last] * size_of(view.dtype);
  plan::visit_floating(view.dtype, [&]<class T>(T) {
    const T stored = math::narrow<T>(value);
    if (cuda) return cuda::fill(&stored, view, *cuda);
    cpu::copy(broadcast(&stored, view.dtype, view.shape), view);
  });
}

}  // namespace

template <class Void>
BasicView<Void> SoftmaxCall::classes_last(const BasicView<Void>& view) const {
  BasicView<Void> moved(view.data,
                        {view.dtype, plan_.row_shape, view.strides.without(class_axis_)});
  moved.shape.push_back(classes_);
  // The padding's columns count too: fill_padding() steps over them.
  moved.strides.push_back(view.shape[class_axis_] > 1 ? view.strides[class_axis_] : 1);
  return moved;
}

void SoftmaxCall::logits(std::string_view name, const ConstView& logits, int class_axis,
                         const std::optional<ClassSlice>& slice) {
  input(name, logits);
  check.floating(name, logits.dtype);
  const int rank = logits.rank();
  check.require(rank >= 1, name, " has shape []; it must have an axis of classes");
  check.require(class_axis >= -rank && class_axis < rank, "class_axis is ", class_axis,
                "; for shape ", logits.shape, " it must be in [", -rank, ", ", rank, ")");
  class_axis_ = class_axis < 0 ? class_axis + rank : class_axis;
  classes_ = plan_.total_classes = logits.shape[class_axis_];
  if (slice) {
    check_slice(*slice);
    plan_.first_class = std::min(slice->first, slice->total);
    plan_.total_classes = slice->total;
    classes_ = std::min(classes_, slice->total - plan_.first_class);
  }
  plan_.row_shape = row_shape_ = logits.shape.without(class_axis_);
  plan_.logits = classes_last(logits);
}

void SoftmaxCall::no_logits(const ConstView& target, std::int64_t classes) {
  check.require(classes >= 0, "classes is ", classes, "; it must be at least 0");
  plan_.row_shape = row_shape_ = target.shape;
  plan_.total_classes = classes;
}

void SoftmaxCall::transform(double scale, const std::optional<double>& softcap) {
  check_transform(scale, softcap);
  plan_.transform = {scale, softcap.value_or(0)};
}

void SoftmaxCall::target(const ConstView& target, std::int64_t ignore_index,
                         bool allow_probabilities) {
  input("target", target);
  plan_.ignore_index = ignore_index;
  plan_.probabilities = allow_probabilities && is_floating(target.dtype);
  if (plan_.probabilities) {
    if (target.shape != whole_logits().shape) {
      check.fail(target.shape == plan_.row_shape ? Error::Kind::type : Error::Kind::value,
                 "target has type ", target.dtype, " and shape ", target.shape,
                 "; it must hold probabilities of shape ", whole_logits().shape,
                 ", or int64, int32 or uint8 classes of shape ", plan_.row_shape);
    }
    plan_.target = classes_last(target);
    return;
  }
  check_index_target(target, row_shape_);
  plan_.target = target;
}

void SoftmaxCall::weight(const std::optional<ConstView>& weight) {
  class_weight(weight, plan_.total_classes);
  plan_.weight = weight;
}

void SoftmaxCall::given(std::span<const RowSummary> summaries) {
  if (summaries.empty() && plan_.logits) return;
  input("summaries", summary_view(summaries));
  plan_.given = summaries;
}

void SoftmaxCall::require_whole_rows(std::string_view advice) const {
  check.require(classes_ == plan_.total_classes || !plan_.given.empty() ||
                    element_count(plan_.row_shape) == 0,
                "slice covers ", classes_, " of ", plan_.total_classes, " classes; ", advice);
}

void SoftmaxCall::summaries(std::span<RowSummary> summaries) {
  output("summaries", summary_view(summaries));
  plan_.summaries = summaries;
}

View SoftmaxCall::like_logits(std::string_view name, const View& view) {
  check.layout(name, view);
  const DType own = whole_logits().dtype;
  if (plan_.log_probs) {
    check.dtype(name, view.dtype, {plan_.log_probs->dtype});
  } else if (size_of(own) == 2) {
    check.dtype(name, view.dtype, {own, DType::f32});
  } else {
    check.dtype(name, view.dtype, {own});
  }
  check.shape(name, view.shape, whole_logits().shape, "the logits'");
  output(name, view, true);
  return classes_last(view);
}

void SoftmaxCall::log_probs(const View& view) { plan_.log_probs = like_logits("log_probs", view); }
void SoftmaxCall::grad(const View& view) { plan_.grad = like_logits("grad", view); }

void SoftmaxCall::totals_output(std::string_view name, TargetTotals* totals) {
  output(name, {totals, Layout(DType::f64, {2})});
}

void SoftmaxCall::workspace() {
  check_workspace(*cuda_, cuda_workspace_bytes(element_count(row_shape_), classes_),
                  "cuda_workspace_bytes");
}

plan::TargetScan SoftmaxCall::scan_targets(bool tolerate) const {
  if (plan_.probabilities) {
    const auto rows = static_cast<double>(element_count(plan_.row_shape));
    return {{rows, rows}};
  }
  const plan::TargetScan scan = cpu::Targets(plan_).scan();
  if (scan.bad_count > 0 && !tolerate) {
    check.fail(Error::Kind::index, "target is ", scan.first_bad_value, " in row ",
               scan.first_bad_row, "; it must be in [0, ", plan_.total_classes,
               "), or equal ignore_index (", plan_.ignore_index, ")");
  }
  plan_.skips_rows = scan.totals.count < static_cast<double>(element_count(plan_.row_shape));
  return scan;
}

void SoftmaxCall::widen_logits() {
  const std::optional<View>& out = plan_.grad ? plan_.grad : plan_.log_probs;
  if (!out || out->dtype == plan_.logits->dtype) return;
  cuda_ ? cuda::copy(*plan_.logits, *out, *cuda_) : cpu::copy(*plan_.logits, *out);
  plan_.logits = *out;
}

void SoftmaxCall::fill_padding() const {
  if (plan_.log_probs)
    fill_after(*plan_.log_probs, whole_logits().shape[class_axis_], -INFINITY, cuda_);
  if (plan_.grad) fill_after(*plan_.grad, whole_logits().shape[class_axis_], 0, cuda_);
}

}  // namespace samedice::ops
