#include "ops/row_call.h"

#include <cmath>

namespace samedice::ops {

void RowCall::input(std::string_view name, const ConstView& view) {
  check.input(name, view);
  arguments_.push_back({name, view});
}

void RowCall::output(std::string_view name, const ConstView& view, bool may_be_first) {
  check.output(name, view);
  for (const Argument& other : arguments_) {
    if (may_be_first && &other == &arguments_.front()) {
      check.in_place_or_disjoint(name, view, other.name, other.view);
    } else {
      check.disjoint(name, view, other.name, other.view);
    }
  }
  arguments_.push_back({name, view});
}

ConstView RowCall::summary_view(std::span<const RowSummary> summaries) const {
  const std::int64_t rows = element_count(row_shape_);
  check.require(summaries.size() == static_cast<std::size_t>(rows), "summaries has ",
                summaries.size(), " entries; it must have ", rows, ", one for each row");
  constexpr std::int64_t fields = sizeof(RowSummary) / sizeof(double);
  return {summaries.data(), Layout(DType::f64, {rows, fields})};
}

void RowCall::check_workspace(const Cuda& cuda, std::int64_t bytes, std::string_view source) {
  output("cuda.workspace", check.workspace(cuda, bytes, source));
  if (cuda.bad_targets != nullptr)
    output("cuda.bad_targets", {cuda.bad_targets, Layout(DType::i64, {})});
}

void RowCall::check_row_shape(std::string_view name, const ConstView& view, bool reduced) const {
  if (reduced) {
    check.require(view.size() == 1, name, " has shape ", view.shape,
                  "; under a mean or a sum it must have one element");
  } else {
    check.shape(name, view.shape, row_shape_, "one for each row");
  }
}

std::optional<ConstView> RowCall::row_input(std::string_view name,
                                            const std::optional<ConstView>& view, bool reduced) {
  if (!view) return {};
  input(name, *view);
  check.floating(name, view->dtype);
  check_row_shape(name, *view, reduced);
  return reduced ? broadcast(view->data, view->dtype, row_shape_) : *view;
}

void RowCall::row_output(std::string_view name, const std::optional<View>& view, bool reduced) {
  if (!view) return;
  output(name, *view);
  check.floating(name, view->dtype);
  check_row_shape(name, *view, reduced);
}

void RowCall::index_output(std::string_view name, const std::optional<View>& view) {
  if (!view) return;
  output(name, *view);
  check.dtype(name, view->dtype, {DType::i64});
  check_row_shape(name, *view, false);
}

void RowCall::check_index_target(const ConstView& target, const Dims& shape) const {
  check.dtype("target", target.dtype, {DType::i64, DType::i32, DType::u8});
  check.shape("target", target.shape, shape, "one for each row");
}

void RowCall::class_weight(const std::optional<ConstView>& weight, std::int64_t classes) {
  if (!weight) return;
  input("weight", *weight);
  check.floating("weight", weight->dtype);
  check.shape("weight", weight->shape, {classes}, "one for each class");
}

void RowCall::totals_input(std::string_view name, const TargetTotals* totals) {
  input(name, {totals, Layout(DType::f64, {2})});
}

void RowCall::check_loss_options(const CrossEntropyOptions& options) const {
  check.require(options.reduction >= Reduction::mean && options.reduction <= Reduction::none,
                "reduction is ", static_cast<int>(options.reduction),
                "; it must be mean, sum or none");
  check.require(options.label_smoothing >= 0 && options.label_smoothing <= 1, "label_smoothing is ",
                options.label_smoothing, "; it must be in [0, 1]");
  check.require(options.z_loss >= 0 && std::isfinite(options.z_loss), "z_loss is ", options.z_loss,
                "; it must be finite and at least 0");
  const double divisor = options.divisor.value_or(1);
  check.require(divisor > 0 && std::isfinite(divisor), "divisor is ", divisor,
                "; it must be finite and above 0");
  check.require(options.device_totals == nullptr || (options.cuda && !options.totals),
                "device_totals is set; that needs cuda to be set, and totals to be absent");
}

void RowCall::check_transform(double scale, const std::optional<double>& softcap,
                              std::string_view prefix) const {
  // Within these bounds both, their quotient and their inverses are normal f32 numbers.
  const auto usable = [](double x) { return x >= 1e-18 && x <= 1e18; };
  check.require(usable(scale), prefix, "logit_scale is ", scale, "; it must be in [1e-18, 1e18]");
  check.require(usable(softcap.value_or(1)), prefix, "softcap is ", softcap.value_or(1),
                "; it must be in [1e-18, 1e18], or absent");
}

void RowCall::check_slice(const ClassSlice& slice) const {
  check.require(slice.first >= 0 && slice.total >= 0 && slice.total <= std::int64_t{1} << 53,
                "slice has first ", slice.first, " and total ", slice.total,
                "; both must be at least 0, and total at most 2^53");
}

}  // namespace samedice::ops
