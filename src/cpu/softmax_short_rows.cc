#include "cpu/softmax_short_rows.h"

namespace samedice::cpu {

ShortRows::ShortRows(const SoftmaxPass<float>& pass)
    : pass_(pass),
      kernels_(active_kernels<PanelKernels>()),
      memory_(2 * pass.classes * panel_pitch) {
  panel_.classes = pass.classes;
  panel_.z = memory_.data();
  panel_.exps = panel_.z + pass.classes * panel_pitch;
  const float* weights = pass.weights.data();
  for (std::int64_t c = 0; c < pass.classes; ++c) {
    spread_mass_ += pass.spread_unit * (weights != nullptr ? weights[c] : 1);
  }
}

void ShortRows::summarize(RowBlock& block) {
  const Rows<const void>& logits = pass_.logits;
  const std::int64_t classes = pass_.classes;
  panel_.rows = block.count;
  logits.for_each_run(block, 0, [&](const void* at, auto done, auto rows, auto stride) {
    pass_.kernels.gather[logits.type()](at, {{classes, rows}, {logits.class_stride, stride}},
                                        panel_.z + done, panel_pitch);
  });
  const math::LogitTransform& transform = pass_.plan.transform;
  for (std::int64_t c = 0; (transform.scale != 1 || transform.cap != 0) && c < classes; ++c) {
    float* z = panel_.z + c * panel_pitch;
    pass_.kernels.load[static_cast<int>(DType::f32)](z, block.count, transform, z, {});
  }
  const double unit = pass_.spread_unit;
  kernels_.sum(panel_, {unit != 0, pass_.weights.data(), pass_.needs.entropy});

  for (std::int64_t r = 0; r < block.count; ++r) {
    const std::int64_t target = pass_.local(block.target[r]);
    const bool here = target >= 0 && target < classes;
    panel_.target[r] = static_cast<float>(target);
    block.row[r] = {
        {panel_.max[r], panel_.sum_exp[r], here ? panel_.z[target * panel_pitch + r] : 0,
         unit * panel_.spread_sum[r], spread_mass_, panel_.entropy_sum[r]},
        panel_.log_sum[r]};
  }
  for (std::int64_t r = 0; pass_.needs.argmax && r < block.count; ++r) {
    std::int64_t first = 0;
    for (std::int64_t c = classes - 1; c >= 0; --c) {
      first = panel_.z[c * panel_pitch + r] == panel_.max[r] ? c : first;
    }
    block.row[r].summary.argmax = static_cast<double>(pass_.plan.first_class + first);
  }
}

void ShortRows::scatter(const float* from, const Rows<void>& to, const RowBlock& block) const {
  to.for_each_run(block, 0, [&](void* at, auto done, auto rows, auto stride) {
    pass_.kernels.scatter[to.type()](from + done, panel_pitch, at,
                                     {{pass_.classes, rows}, {to.class_stride, stride}});
  });
}

void ShortRows::write(const RowBlock& block) {
  if (pass_.grad) {
    const math::LogitTransform transform = pass_.plan.transform;
    const double unit = pass_.spread_unit;
    bool any_blank = false;
    for (std::int64_t r = 0; r < block.count; ++r) {
      if (block.target[r] < 0) {
        any_blank = true;
        continue;
      }
      const auto factors = math::gradient_factors<float>(block.form[r], block.row[r].summary,
                                                         panel_.max[r], unit, transform.scale);
      panel_.factors.prob[r] = factors.prob;
      panel_.factors.slope[r] = factors.slope;
      panel_.factors.spread[r] = factors.spread;
      panel_.factors.target[r] = factors.target;
    }
    kernels_.gradient(panel_, pass_.weights.data(), static_cast<float>(transform.cap),
                      pass_.needs.entropy);
    for (std::int64_t r = 0; any_blank && r < block.count; ++r) {
      for (std::int64_t c = 0; block.target[r] < 0 && c < pass_.classes; ++c) {
        panel_.exps[c * panel_pitch + r] = block.target[r] == target_is_ignored ? 0 : NAN;
      }
    }
    scatter(panel_.exps, *pass_.grad, block);
  }
  if (pass_.log_probs) {
    kernels_.log_probs(panel_);
    scatter(panel_.z, *pass_.log_probs, block);
  }
}

}  // namespace samedice::cpu
