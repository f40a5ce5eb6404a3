#include "cpu/cross_entropy.h"

#include <cmath>
#include <vector>

#include "cpu/softmax.h"
#include "cpu/vectorized.h"
#include "math/cross_entropy.h"
#include "math/loss_scale.h"

namespace samedice::cpu {
namespace {

// A row's loss, or what stands in for it.
double counted(std::int64_t target, double loss) {
  const double blank = target == target_is_ignored ? 0 : NAN;
  return target < target_is_soft ? blank : loss;
}

class CrossEntropyRows final : public RowOperator {
 public:
  explicit CrossEntropyRows(const plan::CrossEntropy& plan)
      : plan_(plan),
        targets_(plan.softmax),
        upstream_(plan.upstream.loss),
        z_upstream_(plan.upstream.z_loss),
        known_lse_(plan.known_lse),
        loss_(plan.loss),
        z_loss_(plan.z_loss),
        lse_(plan.lse),
        rows_per_sum_(rows_per_sum(plan.softmax)) {
    needs.every_row = plan.lse.has_value();
    needs.losses = plan.wants_loss || plan.scale.z_factor != 0;
    const std::int64_t rows = element_count(plan.softmax.row_shape);
    if (plan.wants_loss) sums_.resize(math::ceil_div(rows, rows_per_sum_));
    narrow_ = as_narrow();
  }

  void finish(RowBlock& block) override {
    Scratch rows;
    targets_.weights(block.target, block.count, 1 - plan_.softmax.smoothing, rows.mass);
    // With few classes this is much of the work, so an absent z-loss is left out.
    const bool with_z = plan_.scale.z_factor != 0;
    if (plan_.softmax.grad) {
      with_z ? set_gradients<true>(block, rows) : set_gradients<false>(block, rows);
    }
    if (!plan_.wants_loss) return;
    with_z ? set_losses<true>(block, rows) : set_losses<false>(block, rows);

    lse_.write(block.begin, block.count, [&](std::int64_t r) { return block.row(r).lse(); });
    if (plan_.reduced) return;
    const auto z_loss = [&](std::int64_t r) { return with_z ? rows.z_loss[r] : 0; };
    loss_.write(block.begin, block.count,
                [&](std::int64_t r) { return plan_.scale.loss(rows.loss[r], z_loss(r)); });
    z_loss_.write(block.begin, block.count,
                  [&](std::int64_t r) { return plan_.scale.z_loss(z_loss(r)); });
  }

  bool take_over(const RowBlock& block) override {
    if (!narrow_ || block.count % summed_rows != 0) return false;
    alignas(64) double losses[panel_rows];
    NarrowLoss call = *narrow_;
    call.rows = block.count;
    call.target = block.target;
    call.logits += block.begin * call.classes;
    if (call.grad != nullptr) call.grad += block.begin * call.classes;
    if (plan_.wants_loss) call.loss = losses;
    kernels_.narrow_loss(call);
    if (!plan_.wants_loss) return true;
    vectorized(block.count, [&] {
      for (std::int64_t r = 0; call.skips_rows && r < call.rows; ++r)
        losses[r] = counted(block.target[r], losses[r]);
      add_up(block, losses, &Sums::loss);
    });
    return true;
  }

  CrossEntropyResult reduce() const {
    Sums total;
    for (const Sums& sums : sums_) {
      total.loss += sums.loss;
      total.z_loss += sums.z_loss;
    }
    const double z_loss = plan_.scale.z_loss(total.z_loss);
    const double loss = plan_.scale.loss(total.loss, total.z_loss);
    if (plan_.reduced) {
      loss_.write(0, 1, [&](std::int64_t) { return loss; });
      z_loss_.write(0, 1, [&](std::int64_t) { return z_loss; });
    }
    return {loss, z_loss};
  }

 private:
  struct Sums {
    double loss = 0;
    double z_loss = 0;
  };

  struct alignas(64) Scratch {
    using Column = double[panel_rows];
    Column mass;  // the unsmoothed part of the target's weight
    Column loss, z_loss, upstream, z_upstream, known_lse;
  };

  // The call, if it is one that the kernel for narrow rows can do.
  std::optional<NarrowLoss> as_narrow() const {
    const plan::Softmax& softmax = plan_.softmax;
    const std::int64_t classes = softmax.total_classes;
    if (classes < 2 || classes > kernels_.most_classes) return {};
    const auto fits = [&](const ConstView& view) {
      return view.dtype == DType::f32 && view.shape[view.rank() - 1] == classes &&
             view.strides == row_major_strides(view.shape);
    };
    const bool one_form = plan_.reduced && plan_.scale.z_factor == 0 && !softmax.probabilities &&
                          !softmax.weight && softmax.smoothing == 0;
    const bool as_they_are = softmax.transform.scale == 1 && softmax.transform.cap == 0 &&
                             !softmax.normalized && softmax.given.empty();
    const bool more_outputs = plan_.lse || softmax.log_probs || !softmax.summaries.empty();
    if (!one_form || !as_they_are || more_outputs) return {};
    if (!softmax.logits || !fits(*softmax.logits) || (softmax.grad && !fits(*softmax.grad)))
      return {};
    double upstream = 0;
    upstream_.read(0, std::min<std::int64_t>(softmax.logits->size(), 1), &upstream, 1);
    NarrowLoss call{};
    call.classes = classes;
    call.logits = static_cast<const float*>(softmax.logits->data);
    call.skips_rows = softmax.skips_rows;
    call.form = math::row_gradient(0, 1, 0, 0,
                                   upstream * (plan_.applied_scale / plan_.scale.loss_divisor), 0);
    call.grad = softmax.grad ? static_cast<float*>(softmax.grad->data) : nullptr;
    return call;
  }

  template <bool with_z>
  void set_losses(const RowBlock& block, Scratch& rows) {
    vectorized(block.count, [&] {
      const double z_factor = plan_.scale.z_factor;
      for (std::int64_t r = 0, count = block.count; r < count; ++r) {
        rows.loss[r] = counted(block.target[r], math::row_loss(block.row(r), rows.mass[r]));
        if constexpr (with_z) {
          rows.z_loss[r] = counted(block.target[r], math::row_z_loss(block.row(r).lse(), z_factor));
        }
      }
      add_up(block, rows.loss, &Sums::loss);
      if (with_z) add_up(block, rows.z_loss, &Sums::z_loss);
    });
  }

  void add_up(const RowBlock& block, double* terms, double Sums::*field) {
    const std::int64_t count = block.count;
    if (rows_per_sum_ == 1) {
      for (std::int64_t r = 0; r < count; ++r) sums_[block.begin + r].*field = terms[r];
      return;
    }
    for (std::int64_t r = count; r % summed_rows != 0; ++r) terms[r] = 0;
    for (std::int64_t r = 0; r < count; r += summed_rows) {
      // As a tree, whose additions overlap.
      static_assert(summed_rows == 16);
      const double* const x = terms + r;
      double part[4];
#pragma omp simd
      for (int k = 0; k < 4; ++k) part[k] = (x[k] + x[k + 4]) + (x[k + 8] + x[k + 12]);
      sums_[(block.begin + r) / summed_rows].*field = (part[0] + part[2]) + (part[1] + part[3]);
    }
  }

  template <bool with_z>
  void set_gradients(RowBlock& block, Scratch& rows) const {
    upstream_.read(block.begin, block.count, rows.upstream, 1);
    if constexpr (with_z) {
      z_upstream_.read(block.begin, block.count, rows.z_upstream, 0);
      known_lse_.read(block.begin, block.count, rows.known_lse, 0);
    }
    vectorized(block.count, [&] {
      const double per_loss = plan_.applied_scale / plan_.scale.loss_divisor;
      const double per_z_loss = plan_.applied_scale / plan_.scale.z_divisor;
      const double z_factor = with_z ? plan_.scale.z_factor : 0;
      const math::LossScale scale = plan_.scale;
      for (std::int64_t r = 0, count = block.count; r < count; ++r) {
        const math::Softmax row = block.row(r);
        // Log-probabilities have an lse of 0, so the known one adds in.
        const double lse = with_z ? row.lse() + rows.known_lse[r] : 0;
        const double z_upstream =
            with_z ? scale.z_upstream(rows.upstream[r], rows.z_upstream[r]) : 0;
        block.set_form(r, math::row_gradient(row.summary.spread_mass, rows.mass[r], lse, z_factor,
                                             rows.upstream[r] * per_loss, z_upstream * per_z_loss));
      }
    });
  }

  const plan::CrossEntropy& plan_;
  const CrossEntropyKernels& kernels_ = active_kernels<CrossEntropyKernels>();
  std::optional<NarrowLoss> narrow_;
  Targets targets_;
  RowReader upstream_, z_upstream_, known_lse_;
  RowWriter loss_, z_loss_, lse_;
  std::int64_t rows_per_sum_;
  std::vector<Sums> sums_;
};

}  // namespace

CrossEntropyResult cross_entropy(const plan::CrossEntropy& plan) {
  CrossEntropyRows rows(plan);
  run_softmax(plan.softmax, rows);
  return rows.reduce();
}

}  // namespace samedice::cpu
