#include "cpu/cross_entropy.h"

#include <cmath>
#include <vector>

#include "cpu/softmax.h"
#include "cpu/vectorized.h"
#include "math/cross_entropy.h"

namespace samedice::cpu {
namespace {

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
        sums_(chunk_count(plan.softmax)) {
    needs.every_row = plan.lse.has_value();
  }

  void finish(std::int64_t chunk, RowBlock& block) override {
    Scratch rows;
    targets_.weights(block.target, block.count, rows.mass);
    vectorized(block.count, [&] {
      set_losses(block, rows);
      if (plan_.softmax.grad) set_gradients(block, rows);
    });

    Sums total = sums_[chunk];
    for (std::int64_t r = 0; r < block.count; ++r) {
      total.loss += rows.loss[r];
      total.z_loss += rows.z_loss[r];
    }
    sums_[chunk] = total;
    lse_.write(block.begin, block.count, [&](std::int64_t r) { return block.row(r).lse(); });
    if (plan_.reduced) return;
    loss_.write(block.begin, block.count, [&](std::int64_t r) {
      return divided_loss(rows.loss[r], divided_z_loss(rows.z_loss[r]));
    });
    z_loss_.write(block.begin, block.count,
                  [&](std::int64_t r) { return divided_z_loss(rows.z_loss[r]); });
  }

  CrossEntropyResult reduce() const {
    Sums total;
    for (const Sums& sums : sums_) {
      total.loss += sums.loss;
      total.z_loss += sums.z_loss;
    }
    const double z_loss = divided_z_loss(total.z_loss);
    const double loss = divided_loss(total.loss, z_loss);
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
    Column mass;  // the target's weight, and then its unsmoothed part
    Column loss, z_loss, upstream, z_upstream, known_lse;
  };

  double divided_z_loss(double z_loss) const {
    return plan_.z_factor == 0 ? 0 : z_loss / plan_.z_divisor;
  }
  double divided_loss(double loss, double divided_z) const {
    return loss / plan_.loss_divisor + (plan_.z_loss_in_loss ? divided_z : 0);
  }

  void set_losses(const RowBlock& block, Scratch& rows) const {
    const double unsmoothed = 1 - plan_.softmax.smoothing;
    const double z_factor = plan_.z_factor;
    for (std::int64_t r = 0, count = block.count; r < count; ++r) {
      rows.mass[r] *= unsmoothed;
      const double loss = math::row_loss(block.row(r), rows.mass[r]);
      const double z_loss = math::row_z_loss(block.row(r).lse(), z_factor);
      const double blank = block.target[r] == target_is_ignored ? 0 : NAN;
      rows.loss[r] = block.target[r] < target_is_soft ? blank : loss;
      rows.z_loss[r] = block.target[r] < target_is_soft ? blank : z_loss;
    }
  }

  void set_gradients(RowBlock& block, Scratch& rows) const {
    upstream_.read(block.begin, block.count, rows.upstream, 1);
    z_upstream_.read(block.begin, block.count, rows.z_upstream, 0);
    known_lse_.read(block.begin, block.count, rows.known_lse, 0);
    const double per_loss = plan_.applied_scale / plan_.loss_divisor;
    const double per_z_loss = plan_.applied_scale / plan_.z_divisor;
    const double z_factor = plan_.z_factor;
    const double in_loss = plan_.z_loss_in_loss ? 1 : 0;
    for (std::int64_t r = 0, count = block.count; r < count; ++r) {
      const math::Softmax row = block.row(r);
      // Log-probabilities have an lse of 0, so the known one adds in.
      block.set_form(r, math::row_gradient(
                            row.summary.spread_mass, rows.mass[r], row.lse() + rows.known_lse[r],
                            z_factor, rows.upstream[r] * per_loss,
                            (rows.z_upstream[r] + in_loss * rows.upstream[r]) * per_z_loss));
    }
  }

  const plan::CrossEntropy& plan_;
  Targets targets_;
  RowReader upstream_, z_upstream_, known_lse_;
  RowWriter loss_, z_loss_, lse_;
  std::vector<Sums> sums_;  // one for each chunk
};

}  // namespace

CrossEntropyResult cross_entropy(const plan::CrossEntropy& plan) {
  CrossEntropyRows rows(plan);
  run_softmax(plan.softmax, rows);
  return rows.reduce();
}

}  // namespace samedice::cpu
