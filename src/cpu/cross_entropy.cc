#include "cpu/cross_entropy.h"

#include <cmath>
#include <vector>

#include "cpu/softmax.h"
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
    double mass[panel_rows];
    const double unsmoothed = 1 - plan_.softmax.smoothing;
    for (std::int64_t r = 0; r < block.count; ++r) {
      mass[r] = block.target[r] < 0 ? 0 : unsmoothed * targets_.weight(block.target[r]);
    }
    add_losses(block, mass, sums_[chunk]);
    lse_.write(block.begin, block.count, [&](std::int64_t r) { return block.row[r].lse(); });
    if (plan_.softmax.grad) set_gradients(block, mass);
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

  double divided_z_loss(double z_loss) const {
    return plan_.z_factor == 0 ? 0 : z_loss / plan_.z_divisor;
  }
  double divided_loss(double loss, double divided_z) const {
    return loss / plan_.loss_divisor + (plan_.z_loss_in_loss ? divided_z : 0);
  }

  void add_losses(const RowBlock& block, const double* mass, Sums& chunk) const {
    Sums rows[panel_rows];
    Sums total = chunk;
    const double z_factor = plan_.z_factor;
    for (std::int64_t r = 0; r < block.count; ++r) {
      if (block.target[r] >= target_is_soft) {
        rows[r] = {math::row_loss(block.row[r], mass[r]),
                   math::row_z_loss(block.row[r].lse(), z_factor)};
      } else if (block.target[r] == target_is_bad) {
        rows[r] = {NAN, NAN};
      }
      total.loss += rows[r].loss;
      total.z_loss += rows[r].z_loss;
    }
    chunk = total;
    if (plan_.reduced) return;
    loss_.write(block.begin, block.count, [&](std::int64_t r) {
      return divided_loss(rows[r].loss, divided_z_loss(rows[r].z_loss));
    });
    z_loss_.write(block.begin, block.count,
                  [&](std::int64_t r) { return divided_z_loss(rows[r].z_loss); });
  }

  void set_gradients(RowBlock& block, const double* mass) const {
    double upstream[panel_rows];
    double z_upstream[panel_rows];
    double known_lse[panel_rows];
    upstream_.read(block.begin, block.count, upstream, 1);
    z_upstream_.read(block.begin, block.count, z_upstream, 0);
    known_lse_.read(block.begin, block.count, known_lse, 0);
    const double per_loss = plan_.applied_scale / plan_.loss_divisor;
    const double per_z_loss = plan_.applied_scale / plan_.z_divisor;
    const double z_factor = plan_.z_factor;
    const bool in_loss = plan_.z_loss_in_loss;
    for (std::int64_t r = 0; r < block.count; ++r) {
      if (block.target[r] < target_is_soft) continue;
      const math::Softmax& row = block.row[r];
      // Log-probabilities have an lse of 0, so the known one adds in.
      block.form[r] = math::row_gradient(
          row.summary.spread_mass, mass[r], row.lse() + known_lse[r], z_factor,
          upstream[r] * per_loss, (z_upstream[r] + (in_loss ? upstream[r] : 0)) * per_z_loss);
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
