// One thread's work on rows that are long enough for vectors along them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <vector>

#include "cpu/parallel.h"
#include "cpu/pending_runs.h"
#include "cpu/softmax_pass.h"
#include "cpu/vectorized.h"

namespace samedice::cpu {

// A row is taken in tiles, each against the largest logit so far. The buffers hold a window of
// each row of a block: all of its tiles, or just one where some tensor's class axis is strided.
template <class Real>
class alignas(64) LongRows {
 public:
  explicit LongRows(const SoftmaxPass<Real>& pass)
      : pass_(pass),
        kernels_(active_kernels<SoftmaxKernels<Real>>()),
        tiles_(math::ceil_div(pass.classes, tile)),
        element_size_(size_of(pass.logits.view.dtype)) {
    const plan::Softmax& plan = pass.plan;
    const bool staged = pass.logits.class_stride != 1 || strided(pass.log_probs) ||
                        strided(pass.grad) || strided(pass.probabilities);
    window_ = staged ? 1 : std::max<std::int64_t>(tiles_, 1);
    // An odd number of cache lines, so that a transposed store spreads over the cache's sets.
    pitch_ = math::ceil_div<std::int64_t>(std::min(pass.classes, window_ * tile), 32) * 32 + 16;

    const std::int64_t rows = element_count(plan.row_shape);
    // Staging takes many rows, to use several cache lines wherever it visits a class.
    const std::int64_t unit = staged ? 2 * summed_rows : rows_per_sum(plan);
    const std::int64_t most = staged && pitch_ > tile / 2 ? panel_rows / 2 : panel_rows;
    const std::int64_t wanted = staged ? rows / max_threads() : block_elements / pitch_;
    block_rows_ = std::min(std::clamp(wanted / unit * unit, unit, most), rows);

    const bool simple = plan.transform.cap == 0 && !pass.needs.entropy;
    keep_ = plan.log_probs || !simple ? Keep::logits : Keep::exps;
    if (!plan.grad && !plan.log_probs) keep_ = Keep::nothing;
    const bool may_defer =
        simple && !staged && !pass.probabilities && pass.weights.data() == nullptr;

    if (keep_ != Keep::nothing || staged) values_ = Buffer<Real>(block_rows_ * pitch_);
    if (strided(pass.log_probs)) log_probs_ = Buffer<Real>(block_rows_ * pitch_);
    if (pass.probabilities) masses_ = Buffer<Real>(block_rows_ * pitch_);
    maxima_ = Buffer<Real>(block_rows_ * tiles_);
    runs_.resize(block_rows_ * window_);
    if (may_defer && keep_ == Keep::exps) gradients_.make_room(block_rows_ * tiles_);
    if (may_defer && plan.log_probs && !plan.grad) log_prob_runs_.make_room(block_rows_ * tiles_);
  }

  std::int64_t block_rows() const { return block_rows_; }

  void summarize(RowBlock& block) {
    for (std::int64_t r = 0; r < block.count; ++r) {
      if (tiles_ == 0 || !pass_.reads(block.target[r])) block.set_row(r, {}, -HUGE_VAL);
    }
    for (std::int64_t first = 0; first < tiles_; first += window_) {
      const Run<Real>* run = sum_window(block, first, window_ >= tiles_ ? keep_ : Keep::nothing);
      for (std::int64_t r = 0; r < block.count; ++r) {
        if (!pass_.reads(block.target[r])) continue;
        RowSummary summary = summary_of(*run, first);
        if (first > 0) summary = math::merge_summaries(block.row(r).summary, summary);
        for (std::int64_t t = first; t < first + window_; ++t, ++run) {
          if (t > first) summary = math::merge_summaries(summary, summary_of(*run, t));
          maxima_.data()[r * tiles_ + t] = run->max;
        }
        has_nan_[r] = std::isnan(summary.sum_exp);
        const bool complete = first + window_ == tiles_;
        block.set_row(r, summary, complete && pass_.needs.losses ? std::log(summary.sum_exp) : 0);
      }
    }
  }

  void write(const RowBlock& block) {
    for (std::int64_t first = 0; first < tiles_; first += window_) {
      if (window_ < tiles_) sum_window(block, first, keep_);
      if (pass_.log_probs) {
        write_window<&LongRows::write_log_probs>(*pass_.log_probs, log_probs_, block, first);
      }
      if (pass_.grad) {
        write_window<&LongRows::write_gradient>(*pass_.grad, values_, block, first);
      }
    }
  }

  // Writes what was left for a later block.
  void flush() {
    gradients_.flush(kernels_.gradient[pass_.logits.type()]);
    log_prob_runs_.flush(kernels_.log_probs[pass_.logits.type()]);
  }

 private:
  static constexpr std::int64_t tile = tile_classes;
  static constexpr int real_type = static_cast<int>(dtype_of<Real>());

  template <class Void>
  static bool strided(const std::optional<Rows<Void>>& rows) {
    return rows && rows->class_stride != 1;
  }

  std::int64_t width(std::int64_t t, std::int64_t count = 1) const {
    return std::min(count * tile, pass_.classes - t * tile);
  }

  Real* slot(const Buffer<Real>& buffer, std::int64_t r, std::int64_t t) const {
    return buffer.data() == nullptr ? nullptr
                                    : buffer.data() + r * pitch_ + (window_ > 1 ? t * tile : 0);
  }

  const Real* mass(std::int64_t r, std::int64_t t) const {
    if (pass_.probabilities) return slot(masses_, r, t);
    return pass_.weights.data() != nullptr ? pass_.weights.data() + t * tile : nullptr;
  }

  void gather(const Rows<const void>& from, const RowBlock& block, std::int64_t first,
              Real* to) const {
    from.for_each_run(block, first * tile, [&](const void* at, auto done, auto rows, auto stride) {
      pass_.staging.gather[from.type()](
          at, {{rows, width(first, window_)}, {stride, from.class_stride}}, to + done * pitch_,
          pitch_);
    });
  }

  void scatter(const Real* from, const Rows<void>& to, const RowBlock& block,
               std::int64_t t) const {
    to.for_each_run(block, t * tile, [&](void* at, auto done, auto rows, auto stride) {
      pass_.staging.scatter[to.type()](from + done * pitch_, pitch_, at,
                                       {{rows, width(t)}, {stride, to.class_stride}, to.stream});
    });
  }

  void set_masses(const RowBlock& block, std::int64_t first) {
    gather(*pass_.probabilities, block, first, masses_.data());
    const std::int64_t count = width(first, window_);
    const Real* const weights = pass_.weights.data();
    vectorized(count, [&] {
      for (std::int64_t r = 0; r < block.count; ++r) {
        Real* const row = slot(masses_, r, first);
        pass_.smooth(row, count);
        if (weights == nullptr) continue;
        for (std::int64_t c = 0; c < count; ++c) row[c] *= weights[first * tile + c];
      }
    });
  }

  // Of the window that starts at tile `first`. Returns a run for each tile of each row that is
  // read.
  const Run<Real>* sum_window(const RowBlock& block, std::int64_t first, Keep keep) {
    const bool staged = pass_.logits.class_stride != 1;
    const void* starts[panel_rows];
    pass_.logits.locate(block, starts);
    if (staged) gather(pass_.logits, block, first, values_.data());
    if (pass_.probabilities) set_masses(block, first);

    Run<Real>* run = runs_.data();
    for (std::int64_t r = 0; r < block.count; ++r) {
      if (!pass_.reads(block.target[r])) continue;
      for (std::int64_t t = first; t < first + window_; ++t, ++run) {
        const std::int64_t index = r * tiles_ + t;
        run->kept = slot(values_, r, t);
        run->logits = staged ? run->kept : advanced(starts[r], t * tile * element_size_);
        run->count = width(t);
        run->target = pass_.local(block.target[r]) - t * tile;
        run->mass = mass(r, t);
        run->pending = gradients_.take(index);
        run->pending_log_probs = log_prob_runs_.take(index);
        run->continues = t > first;
        run->max = t == first && t > 0 ? maxima_.data()[index - 1] : -INFINITY;
      }
    }
    kernels_.sum[staged ? real_type : pass_.logits.type()](runs_.data(), run - runs_.data(),
                                                           pass_.options, keep);
    return runs_.data();
  }

  RowSummary summary_of(const Run<Real>& run, std::int64_t t) const {
    const std::int64_t argmax =
        run.argmax < 0 ? -1 : pass_.plan.first_class + t * tile + run.argmax;
    return {run.max,
            run.sum_exp,
            run.target_logit,
            run.argmax >= 0 ? run.largest : pass_.spread_unit * run.spread_sum,
            pass_.spread_unit * run.spread_mass,
            run.entropy_sum,
            static_cast<double>(argmax)};
  }

  // Calls `write` for each tile in the window, by way of `stage` if it has to be.
  template <auto write>
  void write_window(const Rows<void>& to, const Buffer<Real>& stage, const RowBlock& block,
                    std::int64_t first) {
    const bool staged = to.class_stride != 1;
    void* starts[panel_rows];
    to.locate(block, starts);
    for (std::int64_t r = 0; r < block.count; ++r) {
      for (std::int64_t t = first; t < first + window_; ++t) {
        void* const data =
            staged ? slot(stage, r, t) : advanced(starts[r], t * tile * element_size_);
        (this->*write)(block, r, t, staged ? real_type : to.type(), data,
                       to.stream && !staged && width(t) >= least_streamed);
      }
    }
    if (staged) scatter(stage.data(), to, block, first);
  }

  void write_log_probs(const RowBlock& block, std::int64_t r, std::int64_t t, int type, void* to,
                       bool stream) {
    const math::Softmax row = block.row(r);
    const LogProbRun<Real> run{slot(values_, r, t),
                               static_cast<Real>(row.summary.max),
                               static_cast<Real>(row.log_sum),
                               {to, width(t), stream}};
    if (!log_prob_runs_.has_room()) return kernels_.log_probs[type](run);
    log_prob_runs_.put(r * tiles_ + t) = run;
  }

  void write_gradient(const RowBlock& block, std::int64_t r, std::int64_t t, int type, void* to,
                      bool stream) {
    const std::int64_t target = block.target[r];
    if (target == target_is_ignored) {
      std::memset(to, 0, width(t) * size_of(static_cast<DType>(type)));
      return;
    }
    if (target == target_is_bad)
      return kernels_.log_probs[type]({slot(values_, r, t), NAN, 0, {to, width(t), stream}});
    const math::LogitTransform& transform = pass_.plan.transform;
    const RowSummary summary = block.row(r).summary;
    const Real max = maxima_.data()[r * tiles_ + t];
    const math::GradientFactors<Real> factors =
        math::gradient_factors<Real>(math::against_run(block.form(r), summary.max, max),
                                     summary.sum_exp, pass_.spread_unit, transform.scale);
    const bool later = gradients_.has_room() && !has_nan_[r] &&
                       std::isfinite(factors.prob + factors.spread + factors.target);
    // Field by field, since a copy of a struct that was just filled waits for those stores.
    GradientRun<Real>& run = later ? gradients_.put(r * tiles_ + t) : now_;
    run.values = slot(values_, r, t);
    run.exponentiated = keep_ == Keep::exps;
    run.shift = math::shift_for(max);
    run.factors = factors;
    run.mass = mass(r, t);
    run.cap = static_cast<Real>(transform.cap);
    run.target = pass_.local(target) - t * tile;
    run.out = {to, width(t), stream};
    if (!later) kernels_.gradient[type](run);
  }

  const SoftmaxPass<Real>& pass_;
  const SoftmaxKernels<Real>& kernels_;
  std::int64_t tiles_;
  std::int64_t element_size_;
  std::int64_t window_;  // in tiles
  std::int64_t pitch_;   // of a row in the buffers
  std::int64_t block_rows_;
  Keep keep_;  // in values_, for write()

  Buffer<Real> values_, masses_, log_probs_;
  Buffer<Real> maxima_;         // what each tile was summed against
  bool has_nan_[panel_rows]{};  // among the exponentials, which a given summary would not show
  std::vector<Run<Real>> runs_;
  GradientRun<Real> now_;
  PendingRuns<GradientRun<Real>> gradients_;
  PendingRuns<LogProbRun<Real>> log_prob_runs_;
};

}  // namespace samedice::cpu
