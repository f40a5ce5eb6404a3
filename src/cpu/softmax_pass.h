// What the threads of one pass over the logits share.
#pragma once

#include <cmath>
#include <cstdint>
#include <memory>

#include "cpu/axes.h"
#include "cpu/softmax.h"
#include "math/cross_entropy.h"

namespace samedice::cpu {

// Uninitialised, on a cache line, and with slack.
template <class Real>
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(std::int64_t count) : memory_(new Real[count + real_slack + 64 / sizeof(Real)]) {
    const auto address = reinterpret_cast<std::uintptr_t>(memory_.get());
    data_ = memory_.get() + -address % 64 / sizeof(Real);
  }
  Real* data() const { return data_; }

 private:
  std::unique_ptr<Real[]> memory_;
  Real* data_ = nullptr;
};

// A tensor with classes on its last axis, seen as rows.
template <class Void>
struct Rows {
  explicit Rows(const BasicView<Void>& tensor, const Dims& row_shape)
      : view(tensor),
        class_stride(tensor.strides[tensor.rank() - 1]),
        axes(Axes<1>(row_shape, {&tensor.strides}).joined<0>()) {}

  Void* at(std::int64_t row, std::int64_t first_class) const {
    return element(view, axes.offsets(row)[0] + first_class * class_stride);
  }

  // Calls move(address, done, rows, row_stride) for each evenly spaced run of the block's rows.
  template <class Move>
  void for_each_run(const RowBlock& block, std::int64_t first_class, Move move) const {
    axes.for_each_run(block.begin, block.count, [&](auto at, std::int64_t done, std::int64_t rows) {
      move(element(view, at[0] + first_class * class_stride), done, rows, axes.inner().strides[0]);
    });
  }

  int type() const { return static_cast<int>(view.dtype); }

  const BasicView<Void>& view;
  std::int64_t class_stride;
  Axes<1> axes;
};

template <class Real>
struct SoftmaxPass {
  SoftmaxPass(const plan::Softmax& softmax, const SoftmaxKernels<Real>& table,
              RowOperator::Needs wanted)
      : plan(softmax),
        kernels(table),
        needs(wanted),
        logits(*plan.logits, plan.row_shape),
        classes(plan.logits->shape[plan.row_shape.size()]) {
    needs.every_row = needs.every_row || plan.log_probs;
    if (plan.log_probs) log_probs.emplace(*plan.log_probs, plan.row_shape);
    if (plan.grad) grad.emplace(*plan.grad, plan.row_shape);
    if (plan.probabilities) probabilities.emplace(plan.target, plan.row_shape);
    per_class = 1 / static_cast<double>(std::max<std::int64_t>(plan.total_classes, 1));
    spread_unit = plan.probabilities ? 1 : math::spread_share(0.0, plan.smoothing, per_class);
    if (!plan.weight || spread_unit == 0) return;
    const Targets targets(plan);
    weights = Buffer<Real>(classes);
    for (std::int64_t c = 0; c < classes + real_slack; ++c) {
      weights.data()[c] = c < classes ? static_cast<Real>(targets.weight(plan.first_class + c)) : 0;
    }
  }

  // Whether a row with this target is summarised.
  bool reads(std::int64_t target) const { return target >= target_is_soft || needs.every_row; }
  // The target's place among these logits; outside [0, classes) if it is not there.
  std::int64_t local(std::int64_t target) const {
    return target < 0 ? -1 : target - plan.first_class;
  }

  const plan::Softmax& plan;
  const SoftmaxKernels<Real>& kernels;
  RowOperator::Needs needs;
  Rows<const void> logits;
  std::optional<Rows<const void>> probabilities;
  std::optional<Rows<void>> log_probs;
  std::optional<Rows<void>> grad;
  std::int64_t classes;
  double per_class;
  double spread_unit;    // times a kernel's mass gives the spread target; 0 if there is none
  Buffer<Real> weights;  // of these classes, if the spread target has any
};

}  // namespace samedice::cpu
