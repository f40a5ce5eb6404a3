#include "ops/linear_run.h"

#include "cpu/linear_cross_entropy.h"
#include "cuda/back_end.h"

namespace samedice::ops {
namespace {

constexpr std::int64_t zero = 0;

}  // namespace

LinearRun::LinearRun(LinearCall& call) : call_(call) {
  const std::optional<Cuda>& cuda = call.options().cuda;
  if (!cuda) return;
  layout_ = call.workspace_layout();
  call.workspace(layout_->bytes);
  for_unfused_ = {.stream = cuda->stream,
                  .device = cuda->device,
                  .workspace = cuda->workspace.subspan(layout_->unfused, layout_->unfused_bytes)};
  scan_targets_on_gpu();
}

void LinearRun::scan_targets_on_gpu() {
  const CrossEntropyOptions& options = call_.options();
  Cuda counting = *for_unfused_;
  counting.bad_targets = options.cuda->bad_targets;
  device_totals_ = options.device_totals;
  if (is_floating(call_.plan().target.dtype)) {
    if (counting.bad_targets != nullptr)
      cuda::fill(&zero, {counting.bad_targets, Dims{}}, counting);
    return;
  }
  if (!needs_totals(options) && counting.bad_targets == nullptr) return;
  auto* totals = in_workspace<TargetTotals>(layout_->totals);
  cross_entropy_totals(
      call_.plan().target, call_.slice().total, totals,
      {.weight = options.weight, .ignore_index = options.ignore_index, .cuda = counting});
  if (needs_totals(options)) device_totals_ = totals;
}

CrossEntropyOptions LinearRun::unfused(CrossEntropyOptions options) const {
  options.class_axis = -1;
  options.slice = call_.slice();
  options.cuda = for_unfused_;
  options.device_totals = device_totals_;
  if (!options.totals && device_totals_ == nullptr) options.totals = call_.scan().totals;
  return options;
}

TokenStatsOptions LinearRun::unfused(TokenStatsOptions options) const {
  options.class_axis = -1;
  options.slice = call_.slice();
  options.cuda = for_unfused_;
  return options;
}

std::span<RowSummary> LinearRun::keep_summaries() {
  const auto rows = static_cast<std::size_t>(element_count(call_.row_shape()));
  if (!layout_) summaries_.resize(rows);
  return call_.plan().summaries = {
             layout_ ? in_workspace<RowSummary>(layout_->summaries) : summaries_.data(), rows};
}

ConstView LinearRun::any_class() const {
  if (!layout_) return broadcast(&zero, DType::i64, call_.row_shape());
  auto* on_gpu = in_workspace<std::int64_t>(layout_->any_class);
  cuda::fill(&zero, {on_gpu, Dims{}}, *for_unfused_);
  return broadcast(on_gpu, DType::i64, call_.row_shape());
}

void LinearRun::walk(const plan::ChunkVisitor& visit) const {
  if (!layout_) return cpu::walk_linear(call_.plan(), visit);
  cuda::walk_linear(call_.plan(), visit, *layout_, *call_.options().cuda);
}

}  // namespace samedice::ops
