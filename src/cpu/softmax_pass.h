// What the threads of one pass over the logits share.
#pragma once

#include <cmath>
#include <cstdint>
#include <memory>
#include <type_traits>

#include "cpu/axes.h"
#include "cpu/softmax.h"
#include "cpu/stores.h"
#include "math/cross_entropy.h"

namespace samedice::cpu {

// In a block of long rows: enough to hide the start of a call.
inline constexpr std::int64_t block_elements = 16384;

// A tile of a long row is still in cache when its maximum is known, so the logits are read from
// memory once.
inline constexpr std::int64_t tile_classes = 4096;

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

template <class Void>
Void* advanced(Void* address, std::int64_t bytes) {
  return static_cast<std::conditional_t<std::is_const_v<Void>, const char, char>*>(address) + bytes;
}

// A tensor with classes on its last axis, seen as rows.
template <class Void>
struct Rows {
  explicit Rows(const BasicView<Void>& tensor, const Dims& row_shape)
      : view(tensor),
        class_stride(tensor.strides[tensor.rank() - 1]),
        axes(Axes<1>(row_shape, {&tensor.strides}).joined<0>()) {}

  // Where each of the block's rows starts.
  void locate(const RowBlock& block, Void** starts) const {
    const std::int64_t size = size_of(view.dtype);
    for_each_run(block, 0,
                 [&](Void* at, std::int64_t done, std::int64_t rows, std::int64_t stride) {
                   for (std::int64_t r = 0; r < rows; ++r)
                     starts[done + r] = advanced(at, r * stride * size);
                 });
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
  bool stream = false;  // whether to write around the cache
};

template <class Real>
struct SoftmaxPass {
  SoftmaxPass(const plan::Softmax& softmax, RowOperator::Needs wanted)
      : plan(softmax),
        staging(active_kernels<StagingKernels<Real>>()),
        needs(wanted),
        logits(*plan.logits, plan.row_shape),
        classes(plan.logits->shape[plan.row_shape.size()]) {
    needs.every_row = needs.every_row || plan.log_probs;
    needs.losses = needs.losses || plan.log_probs;
    if (plan.log_probs) log_probs.emplace(*plan.log_probs, plan.row_shape);
    if (plan.grad) grad.emplace(*plan.grad, plan.row_shape);
    for (std::optional<Rows<void>>* out : {&log_probs, &grad}) {
      if (*out) (*out)->stream = worth_streaming((*out)->view, plan.logits->data);
    }
    if (plan.probabilities) probabilities.emplace(plan.target, plan.row_shape);
    per_class = plan.per_class();
    spread_unit = plan.spread_unit();
    options = {plan.transform, spread_unit != 0, needs.entropy, needs.argmax};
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

  // Turns gathered probabilities into the spread target, before its weights.
  void smooth(Real* masses, std::int64_t count) const {
    const auto smoothing = static_cast<Real>(plan.smoothing);
    const auto share = static_cast<Real>(per_class);
    for (std::int64_t i = 0; i < count; ++i)
      masses[i] = math::spread_share(masses[i], smoothing, share);
  }

  const plan::Softmax& plan;
  const StagingKernels<Real>& staging;
  SumOptions options;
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
