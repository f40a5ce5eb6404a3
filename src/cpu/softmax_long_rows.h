// One thread's work on rows that are long enough for vectors along them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "cpu/softmax_pass.h"
#include "cpu/stores.h"

namespace samedice::cpu {

template <class Real>
class LongRows {
 public:
  // A row is taken in tiles of this many classes, each against the largest logit so far. A tile is
  // read from memory once, and is still in the first-level cache if it needs a second look.
  static constexpr std::int64_t tile = 2048;

  explicit LongRows(const SoftmaxPass<Real>& pass)
      : pass_(pass),
        kernels_(pass.kernels),
        tiles_(math::ceil_div(pass.classes, tile)),
        pitch_(math::ceil_div(std::min(pass.classes, tile) + 16, real_slack) * real_slack) {
    const plan::Softmax& plan = pass.plan;
    const auto strided = [](const auto& rows) { return rows && rows->class_stride != 1; };
    const bool staged_in = pass.logits.class_stride != 1;
    const bool staged_out = strided(pass.log_probs) || strided(pass.grad);
    const bool staged = staged_in || staged_out || strided(pass.probabilities);
    // Sixteen rows at a time use every f32 of a cache line that runs across them.
    block_rows_ = staged ? 16 : std::clamp<std::int64_t>(tile / pitch_, 1, panel_rows);
    block_rows_ = std::min(block_rows_, element_count(plan.row_shape));
    keeps_rows_ = !staged && plan.given.empty() && (plan.grad || plan.log_probs);
    keeps_exps_ = keeps_rows_ && !plan.log_probs && plan.transform.cap == 0 && !pass.needs.entropy;

    one_look_ = plan.transform.scale == 1 && plan.transform.cap == 0 && !pass.probabilities &&
                pass.weights.data() == nullptr && !pass.needs.entropy && !pass.needs.argmax;

    values_ = Buffer<Real>(keeps_rows_ ? block_rows_ * tiles_ * pitch_ : pitch_);
    maxima_ = Buffer<Real>(block_rows_ * tiles_);
    if (staged_in) stage_in_ = Buffer<Real>(block_rows_ * pitch_);
    if (strided(pass.log_probs)) stage_log_probs_ = Buffer<Real>(block_rows_ * pitch_);
    if (strided(pass.grad)) stage_grad_ = Buffer<Real>(block_rows_ * pitch_);
    if (pass.probabilities) masses_ = Buffer<Real>(block_rows_ * pitch_);
    stream_log_probs_ = plan.log_probs && worth_streaming(*plan.log_probs, plan.logits->data);
    stream_grad_ = plan.grad && worth_streaming(*plan.grad, plan.logits->data);
  }

  std::int64_t block_rows() const { return block_rows_; }

  void summarize(RowBlock& block) {
    if (!pass_.plan.given.empty()) return;
    for (std::int64_t r = 0; r < block.count; ++r) block.set_row(r, {}, -HUGE_VAL);
    for (std::int64_t t = 0; t < tiles_; ++t) {
      stage(block, t, true);
      for (std::int64_t r = 0; r < block.count; ++r) {
        if (!pass_.reads(block.target[r])) continue;
        RowSummary summary = summarize_tile(block, r, t);
        if (t > 0) summary = math::merge_summaries(block.row(r).summary, summary);
        block.set_row(r, summary, t + 1 == tiles_ ? std::log(summary.sum_exp) : 0);
      }
    }
  }

  void write(const RowBlock& block) {
    for (std::int64_t t = 0; t < tiles_; ++t) {
      stage(block, t, !keeps_rows_);
      for (std::int64_t r = 0; r < block.count; ++r) write_tile(block, r, t);
      unstage(pass_.log_probs, stage_log_probs_, block, t);
      unstage(pass_.grad, stage_grad_, block, t);
    }
  }

 private:
  static constexpr int real_type = static_cast<int>(dtype_of<Real>());

  std::int64_t width(std::int64_t t) const { return std::min(tile, pass_.classes - t * tile); }

  Real* values(std::int64_t r, std::int64_t t) const {
    return values_.data() + (keeps_rows_ ? (r * tiles_ + t) * pitch_ : 0);
  }

  const Real* mass(std::int64_t r, std::int64_t t) const {
    if (pass_.probabilities) return masses_.data() + r * pitch_;
    return pass_.weights.data() != nullptr ? pass_.weights.data() + t * tile : nullptr;
  }

  void gather(const Rows<const void>& from, const RowBlock& block, std::int64_t t, Real* to) const {
    from.for_each_run(block, t * tile, [&](const void* at, auto done, auto rows, auto stride) {
      kernels_.gather[from.type()](at, {{rows, width(t)}, {stride, from.class_stride}},
                                   to + done * pitch_, pitch_);
    });
  }

  // Brings in what cannot be read where it lies.
  void stage(const RowBlock& block, std::int64_t t, bool logits) {
    if (logits && stage_in_.data() != nullptr) gather(pass_.logits, block, t, stage_in_.data());
    if (!pass_.probabilities) return;
    gather(*pass_.probabilities, block, t, masses_.data());
    const auto smoothing = static_cast<Real>(pass_.plan.smoothing);
    const auto per_class = static_cast<Real>(pass_.per_class);
    const Real* weights = pass_.weights.data();
    for (std::int64_t r = 0, count = width(t); r < block.count; ++r) {
      Real* row = masses_.data() + r * pitch_;
      for (std::int64_t c = 0; c < count; ++c) {
        row[c] = math::spread_share(row[c], smoothing, per_class);
      }
      for (std::int64_t c = 0; weights != nullptr && c < count; ++c)
        row[c] *= weights[t * tile + c];
    }
  }

  void unstage(const std::optional<Rows<void>>& to, const Buffer<Real>& from, const RowBlock& block,
               std::int64_t t) const {
    if (from.data() == nullptr) return;
    to->for_each_run(block, t * tile, [&](void* at, auto done, auto rows, auto stride) {
      kernels_.scatter[to->type()](from.data() + done * pitch_, pitch_, at,
                                   {{rows, width(t)}, {stride, to->class_stride}});
    });
  }

  struct Source {
    const void* logits;
    int type;
    Prefetch next;  // the tile that will be read after this one
  };

  Source source(const RowBlock& block, std::int64_t r, std::int64_t t) const {
    if (stage_in_.data() != nullptr) {
      const Real* staged = stage_in_.data() + r * pitch_;
      return {staged, real_type, {staged}};
    }
    const void* logits = pass_.logits.at(block.begin + r, t * tile);
    const std::int64_t size = size_of(pass_.plan.logits->dtype);
    const std::int64_t row_stride = pass_.logits.axes.inner().strides[0];
    const bool follows = t + 1 < tiles_ || row_stride == pass_.classes;
    return {logits,
            pass_.logits.type(),
            {logits, size * (follows ? tile : row_stride - t * tile), 32 * size}};
  }

  // Fills values(r, t) with z and returns its maximum. It takes a quarter of the fetching, and
  // leaves the rest to the exponentials, so that memory sees one steady stream.
  Real load(Source& from, std::int64_t r, std::int64_t t) const {
    const Prefetch quarter{from.next.base, from.next.distance, from.next.bytes / 4};
    from.next.distance += quarter.bytes * width(t) / 32;
    from.next.bytes -= quarter.bytes;
    return kernels_.load[from.type](from.logits, width(t), pass_.plan.transform, values(r, t),
                                    quarter);
  }

  RowSummary summarize_tile(const RowBlock& block, std::int64_t r, std::int64_t t) {
    Source from = source(block, r, t);
    Real* const z = values(r, t);
    Real* const maxima = maxima_.data() + r * tiles_;
    const Real earlier = t > 0 ? maxima[t - 1] : -INFINITY;
    const std::int64_t target = pass_.local(block.target[r]) - t * tile;
    const bool has_target = target >= 0 && target < width(t);
    SumRun<Real> run{from.logits,
                     width(t),
                     math::shift_for(earlier),
                     {pass_.spread_unit != 0, mass(r, t), pass_.needs.entropy},
                     keeps_exps_   ? Keep::exps
                     : keeps_rows_ ? Keep::logits
                                   : Keep::nothing,
                     z};
    RowSummary part;
    RunSums<Real> sums{};
    Real max = earlier;
    if (one_look_ && t > 0 && !has_target) {
      // Most tiles of a long row hold no new maximum, so it pays to assume that this one does not.
      sums = kernels_.sum[from.type](run, from.next);
      if (sums.max > earlier) {
        run.shift = max = sums.max;
        sums = kernels_.sum[from.type](run, {from.logits});
      }
    } else {
      max = std::max(load(from, r, t), earlier);
      if (has_target) part.target_logit = z[target];
      if (pass_.needs.argmax && (t == 0 || max > earlier)) {
        const std::int64_t found = std::max<std::int64_t>(kernels_.find(z, width(t), max), 0);
        part.argmax = static_cast<double>(pass_.plan.first_class + t * tile + found);
      }
      run.logits = z;
      run.shift = math::shift_for(max);
      if (!keeps_exps_) run.keep = Keep::nothing;
      sums = kernels_.sum[real_type](run, from.next);
    }
    part.max = maxima[t] = max;
    part.sum_exp = sums.exp;
    part.spread_sum = pass_.spread_unit * sums.spread;
    part.spread_mass = pass_.spread_unit * sums.mass;
    part.entropy_sum = sums.entropy;
    return part;
  }

  void write_tile(const RowBlock& block, std::int64_t r, std::int64_t t) {
    const std::int64_t target = block.target[r];
    const math::Softmax row = block.row(r);
    Prefetch next;
    Real max = 0;
    if (pass_.reads(target)) {
      if (!keeps_rows_) {
        Source from = source(block, r, t);
        max = load(from, r, t);
        next = from.next;
      }
      if (pass_.plan.given.empty()) max = maxima_.data()[r * tiles_ + t];
    }
    const auto destination = [&](const Rows<void>& to, const Buffer<Real>& stage, bool stream) {
      if (stage.data() != nullptr) {
        return std::pair(real_type, RunOut{stage.data() + r * pitch_, width(t), false, next});
      }
      return std::pair(to.type(), RunOut{to.at(block.begin + r, t * tile), width(t), stream, next});
    };

    if (pass_.log_probs) {
      const auto [type, out] = destination(*pass_.log_probs, stage_log_probs_, stream_log_probs_);
      kernels_.log_probs[type](values(r, t), static_cast<Real>(row.summary.max),
                               static_cast<Real>(row.log_sum), out);
    }
    if (!pass_.grad) return;
    const auto [type, out] = destination(*pass_.grad, stage_grad_, stream_grad_);
    if (target == target_is_ignored) {
      std::memset(out.data, 0, out.count * size_of(static_cast<DType>(type)));
    } else if (target == target_is_bad) {
      std::fill_n(values(r, t), out.count, NAN);
      kernels_.log_probs[type](values(r, t), 0, 0, out);
    } else {
      const math::LogitTransform& transform = pass_.plan.transform;
      kernels_.gradient[type](
          {values(r, t), keeps_exps_, math::shift_for(max),
           math::gradient_factors<Real>(math::against_run(block.form(r), row.summary.max, max),
                                        row.summary.sum_exp, pass_.spread_unit, transform.scale),
           mass(r, t), static_cast<Real>(transform.cap), pass_.local(target) - t * tile},
          out);
    }
  }

  const SoftmaxPass<Real>& pass_;
  const SoftmaxKernels<Real>& kernels_;
  std::int64_t tiles_;
  std::int64_t pitch_;  // of a tile in the buffers
  std::int64_t block_rows_;
  // Whether values_ holds the whole block from summarize() to write(), and whether as exponentials,
  // which are then taken only once.
  bool keeps_rows_;
  bool keeps_exps_;
  bool one_look_;  // whether the sums can be taken straight from the logits
  bool stream_log_probs_;
  bool stream_grad_;
  Buffer<Real> values_, maxima_, masses_, stage_in_, stage_log_probs_, stage_grad_;
};

}  // namespace samedice::cpu
