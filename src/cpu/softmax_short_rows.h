// One thread's work on short rows: a block is transposed into a panel, and vectors run across it.
#pragma once

#include <algorithm>
#include <cstdint>

#include "cpu/softmax_pass.h"
#include "cpu/vectorized.h"

namespace samedice::cpu {

template <class Real>
class ShortRows {
 public:
  // Where vectors along the rows catch up.
  static constexpr std::int64_t most_classes = 1024 / sizeof(Real);

  // Chosen by the class count alone, so that a row's result does not depend on its batch.
  static bool suits(const SoftmaxPass<Real>& pass) {
    return active_kernels<PanelKernels<Real>>().sum != nullptr && pass.classes >= 1 &&
           pass.classes <= most_classes;
  }

  explicit ShortRows(const SoftmaxPass<Real>& pass)
      : pass_(pass), kernels_(active_kernels<PanelKernels<Real>>()) {
    const std::int64_t size = pass.classes * panel_pitch;
    const bool has_masses = pass.probabilities || pass.weights.data() != nullptr;
    const bool keeps_z = pass.log_probs || pass.needs.entropy || pass.plan.transform.cap != 0;
    memory_ = Buffer<Real>((1 + int{keeps_z} + int{has_masses}) * size);
    panel_.classes = pass.classes;
    panel_.wants_losses = pass.needs.losses;
    panel_.z = memory_.data();
    panel_.exps = panel_.z + (keeps_z ? size : 0);
    panel_.mass = masses_ = has_masses ? panel_.exps + size : nullptr;
    std::fill_n(panel_.spread_mass, panel_rows, static_cast<Real>(pass.classes));
    for (std::int64_t c = 0; has_masses && !pass.probabilities && c < pass.classes; ++c) {
      std::fill_n(masses_ + c * panel_pitch, panel_pitch, pass.weights.data()[c]);
    }
  }

  // As many as leave the work in the first-level cache, unless the classes lie apart: memory then
  // gains more from long pieces.
  std::int64_t block_rows() const {
    return pass_.classes <= 32 || pass_.logits.class_stride != 1 ? panel_rows : panel_rows / 2;
  }

  void summarize(RowBlock& block) {
    panel_.rows = block.count;
    // The kernels read the rows that a short block leaves, and subnormal litter would slow them.
    for (std::int64_t c = 0; block.count % 64 != 0 && c < pass_.classes; ++c)
      std::fill_n(panel_.z + c * panel_pitch + block.count / 64 * 64, 64, Real{0});
    gather(pass_.logits, block, panel_.z);
    if (pass_.probabilities) gather(*pass_.probabilities, block, masses_);
    panel_.wanted[0] = wanted(pass_.logits, block.begin + block.count);
    const auto& out = pass_.grad ? pass_.grad : pass_.log_probs;
    panel_.wanted[1] = out ? wanted(*out, block.begin) : typename Panel<Real>::Wanted{panel_.z, 0};
    vectorized(block.count, [&] {
      const std::int64_t count = block.count;
      set_targets(block);
      if (pass_.probabilities) set_masses(count);
      kernels_.sum(panel_, pass_.options);
      for (std::int64_t r = 0; r < count; ++r) {
        block.set_basics(r, panel_.max[r], panel_.sum_exp[r], panel_.target_logit[r],
                         panel_.log_sum[r]);
      }
      const SumOptions& options = pass_.options;
      if (!options.spread && !options.entropy && !options.argmax) return;
      const double unit = pass_.spread_unit;
      const double first = options.argmax ? static_cast<double>(pass_.plan.first_class) : -1;
      const double sum_unit = options.argmax ? 1 : unit;
      for (std::int64_t r = 0; r < count; ++r) {
        block.set_extras(r, sum_unit * panel_.spread_sum[r], unit * panel_.spread_mass[r],
                         panel_.entropy_sum[r], first + panel_.argmax[r]);
      }
    });
  }

  void write(RowBlock& block) {
    if (pass_.grad) write_gradient(block);
    if (pass_.log_probs) {
      kernels_.log_probs(panel_);
      scatter(panel_.z, *pass_.log_probs, block);
    }
  }

  void flush() const {}

 private:
  template <class Void>
  typename Panel<Real>::Wanted wanted(const Rows<Void>& rows, std::int64_t begin) const {
    const auto& axes = rows.axes;
    if (rows.class_stride != 1 || axes.rank > 1 || axes.inner().strides[0] != pass_.classes)
      return {panel_.z, 0};
    return {element(rows.view, begin * pass_.classes), size_of(rows.view.dtype)};
  }

  void gather(const Rows<const void>& from, const RowBlock& block, Real* to) const {
    from.for_each_run(block, 0, [&](const void* at, auto done, auto rows, auto stride) {
      pass_.staging.gather[from.type()](at, {{pass_.classes, rows}, {from.class_stride, stride}},
                                        to + done, panel_pitch);
    });
  }

  void scatter(const Real* from, const Rows<void>& to, const RowBlock& block) const {
    to.for_each_run(block, 0, [&](void* at, auto done, auto rows, auto stride) {
      pass_.staging.scatter[to.type()](
          from + done, panel_pitch, at,
          {{pass_.classes, rows}, {to.class_stride, stride}, to.stream});
    });
  }

  void set_targets(const RowBlock& block) {
    const std::int64_t first = pass_.plan.first_class;
    const auto width = static_cast<std::uint64_t>(pass_.classes);
    for (std::int64_t r = 0, count = block.count; r < count; ++r) {
      // A row with no class has a negative target, and so falls outside too.
      const auto place = static_cast<std::uint64_t>(block.target[r] - first);
      panel_.target[r] = static_cast<Real>(static_cast<std::int32_t>(std::min(place, width)));
    }
  }

  void set_masses(std::int64_t count) {
    for (std::int64_t c = 0; c < pass_.classes; ++c) {
      Real* const masses = masses_ + c * panel_pitch;
      pass_.smooth(masses, count);
      if (pass_.weights.data() == nullptr) continue;
      const Real weight = pass_.weights.data()[c];
      for (std::int64_t r = 0; r < count; ++r) masses[r] *= weight;
    }
  }

  void write_gradient(RowBlock& block) {
    const plan::Softmax& plan = pass_.plan;
    for (std::int64_t r = 0; (!plan.given.empty() || plan.normalized) && r < block.count; ++r) {
      block.set_form(r, math::against_run(block.form(r), block.row(r).summary.max, panel_.max[r]));
    }
    vectorized(block.count, [&] {
      const double unit = pass_.spread_unit;
      const double scale = plan.transform.scale;
      for (std::int64_t r = 0, count = block.count; r < count; ++r) {
        const auto factors =
            math::gradient_factors<Real>(block.form(r), block.row(r).summary.sum_exp, unit, scale);
        panel_.factors.prob[r] = factors.prob;
        panel_.factors.slope[r] = factors.slope;
        panel_.factors.spread[r] = factors.spread;
        panel_.factors.target[r] = factors.target;
      }
      kernels_.gradient(panel_, pass_.options);
      if (plan.skips_rows) blank_rows(block);
    });
    scatter(panel_.exps, *pass_.grad, block);
  }

  // Without a branch for each row, which ignored rows at random places would defeat.
  void blank_rows(const RowBlock& block) {
    Real blank[panel_rows];  // 1 where the gradient stands
    const std::int64_t count = block.count;
    for (std::int64_t r = 0; r < count; ++r) {
      const Real other = block.target[r] == target_is_bad ? NAN : 1;
      blank[r] = block.target[r] == target_is_ignored ? 0 : other;
    }
    for (std::int64_t c = 0; c < pass_.classes; ++c) {
      Real* const grad = panel_.exps + c * panel_pitch;
      for (std::int64_t r = 0; r < count; ++r) {
        const Real value = grad[r];
        grad[r] = blank[r] == 1 ? value : blank[r];
      }
    }
  }

  const SoftmaxPass<Real>& pass_;
  const PanelKernels<Real>& kernels_;
  Buffer<Real> memory_;
  Real* masses_;
  Panel<Real> panel_{};
};

}  // namespace samedice::cpu
