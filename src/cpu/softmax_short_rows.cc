#include "cpu/softmax_short_rows.h"

#include "cpu/vectorized.h"

namespace samedice::cpu {

namespace {

// The block after the next, where rows follow each other closely enough to fetch all of it.
template <class Void>
Prefetch later_block(const Rows<Void>& rows, const RowBlock& block) {
  const std::int64_t classes = rows.view.shape[rows.view.rank() - 1];
  const void* start = rows.at(block.begin, 0);
  if (rows.class_stride != 1 || rows.axes.inner().strides[0] != classes) return {start};
  const std::int64_t size = size_of(rows.view.dtype);
  return {start, 2 * panel_rows * classes * size, 32 * size};
}

}  // namespace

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
    pass_.kernels.load[static_cast<int>(DType::f32)](z, block.count, transform, z, {z});
  }
  const double unit = pass_.spread_unit;
  vectorized(block.count, [this, &block] {
    const std::int64_t first = pass_.plan.first_class;
    const auto width = static_cast<std::uint64_t>(pass_.classes);
    for (std::int64_t r = 0, count = block.count; r < count; ++r) {
      // A row with no class has a negative target, and so falls outside too.
      const auto place = static_cast<std::uint64_t>(block.target[r] - first);
      panel_.target[r] = place < width ? static_cast<std::int32_t>(place) : -1;
    }
  });
  kernels_.sum(panel_, {unit != 0, pass_.weights.data(), pass_.needs.entropy},
               later_block(logits, block));
  if (pass_.needs.argmax) kernels_.argmax(panel_);

  vectorized(block.count, [&] {
    const std::int64_t count = block.count;
    const double mass = spread_mass_;
    const bool ranked = pass_.needs.argmax;
    const double first = ranked ? static_cast<double>(pass_.plan.first_class) : -1;
    for (std::int64_t r = 0; r < count; ++r) {
      block.set_row(
          r,
          {panel_.max[r], panel_.sum_exp[r], panel_.target_logit[r], unit * panel_.spread_sum[r],
           mass, panel_.entropy_sum[r], first + panel_.argmax[r]},
          panel_.log_sum[r]);
    }
  });
}

void ShortRows::scatter(const float* from, const Rows<void>& to, const RowBlock& block) const {
  to.for_each_run(block, 0, [&](void* at, auto done, auto rows, auto stride) {
    pass_.kernels.scatter[to.type()](from + done, panel_pitch, at,
                                     {{pass_.classes, rows}, {to.class_stride, stride}});
  });
}

void ShortRows::write(RowBlock& block) {
  if (pass_.grad) {
    const math::LogitTransform transform = pass_.plan.transform;
    const double unit = pass_.spread_unit;
    for (std::int64_t r = 0;
         (!pass_.plan.given.empty() || pass_.plan.normalized) && r < block.count; ++r) {
      block.set_form(r, math::against_run(block.form(r), block.row(r).summary.max, panel_.max[r]));
    }
    bool any_blank = false;
    vectorized(block.count, [&] {
      std::int64_t signs = 0;
      for (std::int64_t r = 0, count = block.count; r < count; ++r) {
        const auto factors = math::gradient_factors<float>(
            block.form(r), block.row(r).summary.sum_exp, unit, transform.scale);
        panel_.factors.prob[r] = factors.prob;
        panel_.factors.slope[r] = factors.slope;
        panel_.factors.spread[r] = factors.spread;
        panel_.factors.target[r] = factors.target;
        signs |= block.target[r];
      }
      any_blank = signs < 0;
    });
    kernels_.gradient(panel_, pass_.weights.data(), static_cast<float>(transform.cap),
                      pass_.needs.entropy, later_block(*pass_.grad, block));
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
