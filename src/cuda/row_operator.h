// What an operator makes of one row's summary: its results, and the form of its gradient.
#pragma once

#include <algorithm>
#include <cstdint>

#include "cuda/tallies.h"
#include "math/cross_entropy.h"
#include "math/token_stats.h"

namespace samedice::cuda {

// Both operators are in every kernel and chosen at run time, which halves the number of kernels.
class RowOperator {
 public:
  // `totals`, if set, has the divisors in device memory.
  RowOperator(const plan::CrossEntropy& plan, const TargetTotals* totals)
      : RowOperator(plan.softmax.row_shape,
                    {plan.upstream.loss, plan.upstream.z_loss, plan.known_lse,
                     plan.reduced ? std::nullopt : plan.loss,
                     plan.reduced ? std::nullopt : plan.z_loss, plan.lse}) {
    is_loss_ = true;
    scale_ = plan.scale;
    totals_ = totals;
    unsmoothed_ = 1 - plan.softmax.smoothing;
    applied_scale_ = plan.applied_scale;
  }

  explicit RowOperator(const plan::TokenStats& plan)
      : RowOperator(
            plan.softmax.row_shape,
            {plan.upstream.log_prob, plan.upstream.entropy, plan.upstream.lse,
             plan.outputs.log_prob, plan.outputs.entropy, plan.outputs.lse, plan.outputs.argmax}) {}

  const math::LossScale& scale() const { return scale_; }
  bool has_outputs() const {
    return std::any_of(tensors_ + outputs, tensors_ + tensor_count,
                       [](const Tensor& tensor) { return tensor.data != nullptr; });
  }

  // Stores the row's results, and adds it to `tallied`.
  SAMEDICE_DEVICE void publish(std::int64_t row, const math::Softmax& softmax, std::int64_t target,
                               double weight, Tallied& tallied) const {
    tallied.add_target(target, weight);
    const bool counts = target >= math::target_is_soft;
    const auto unless_blank = [=](double value) {
      return counts ? value : target == math::target_is_ignored ? 0 : double{NAN};
    };
    double first = 0, second = 0, third = softmax.lse();
    if (is_loss_) {
      tallied.of[tally_loss] = unless_blank(math::row_loss(softmax, unsmoothed_ * weight));
      tallied.of[tally_z_loss] = unless_blank(math::row_z_loss(softmax.lse(), scale_.z_factor));
      if (tensors_[outputs].data != nullptr || tensors_[outputs + 1].data != nullptr) {
        first = scale_.loss(tallied.of[tally_loss], tallied.of[tally_z_loss]);
        second = scale_.z_loss(tallied.of[tally_z_loss]);
      }
    } else {
      first = unless_blank(softmax.target_log_prob());
      second = unless_blank(softmax.entropy());
      third = unless_blank(third);
    }
    SAMEDICE_UNROLL_BY(1)
    for (int k = 0; k < 3; ++k) {
      const Tensor& to = tensors_[outputs + k];
      if (to.data != nullptr)
        store_as(to.data, to.dtype, to.offset(row), k == 0 ? first : k == 1 ? second : third);
    }
    if (const Tensor& to = tensors_[argmax]; to.data != nullptr) {
      store(static_cast<std::int64_t*>(to.data) + to.offset(row),
            counts ? math::argmax_of(softmax.summary) : -1);
    }
  }

  // The gradients that arrive at token statistics' three results. For the loss: those at its two
  // undivided terms, and the known lse.
  struct Upstream {
    double first, second, third;
  };

  SAMEDICE_DEVICE Upstream upstream(std::int64_t row) const {
    double first = is_loss_ ? 1 : 0, second = 0, third = 0;
    SAMEDICE_UNROLL_BY(1)
    for (int k = 0; k < 3; ++k) {
      const Tensor& from = tensors_[k];
      if (from.data == nullptr) continue;
      const auto value = load_as<double, true>(from.data, from.dtype, from.offset(row));
      first = k == 0 ? value : first;
      second = k == 1 ? value : second;
      third = k == 2 ? value : third;
    }
    if (!is_loss_) return {first, second, third};
    const math::LossScale scale = with_totals(scale_, totals_);
    if (scale.z_factor != 0)
      second = scale.z_upstream(first, second) * (applied_scale_ / scale.z_divisor);
    return {first * (applied_scale_ / scale.loss_divisor), second, third};
  }

  SAMEDICE_DEVICE math::GradientForm gradient(const Upstream& up, const math::Softmax& softmax,
                                              double weight) const {
    if (!is_loss_)
      return math::token_stats_gradient(softmax.summary, up.first, up.second, up.third);
    // Log-probabilities have an lse of 0, so the known one adds in.
    return math::row_gradient(softmax.summary.spread_mass, unsmoothed_ * weight,
                              softmax.lse() + up.third, scale_.z_factor, up.first, up.second);
  }

 private:
  // Three floating inputs, three floating outputs, and the arg-max.
  static constexpr int outputs = 3, argmax = 6, tensor_count = 7;

  struct Tensor {
    void* data = nullptr;
    DType dtype = DType::f32;
    Walk<1> walk;

    SAMEDICE_DEVICE std::int64_t offset(std::int64_t row) const { return walk.offsets(row).of[0]; }
  };

  RowOperator(const Dims& row_shape,
              const std::array<std::optional<ConstView>, tensor_count>& views) {
    for (int k = 0; k < tensor_count; ++k) {
      if (!views[k]) continue;
      tensors_[k] = {const_cast<void*>(views[k]->data), views[k]->dtype,
                     walk_of(row_shape, views[k]->strides)};
    }
  }

  Tensor tensors_[tensor_count];
  bool is_loss_ = false;
  math::LossScale scale_;
  const TargetTotals* totals_ = nullptr;
  double unsmoothed_ = 1, applied_scale_ = 1;
};

}  // namespace samedice::cuda
