// One thread's work on long rows that lie side by side, as the pixels of [N, C, H, W] do.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "cpu/softmax_pass.h"

namespace samedice::cpu {

// Memory is quick only in long pieces, so this takes a slab of several blocks at once. It sums the
// slab when its first block is asked for, and writes it after its last. The tiles and the
// arithmetic are those of LongRows, or of KnownRows where the summaries are given.
class StridedRows {
 public:
  static bool suits(const SoftmaxPass<float>& pass) {
    const auto side_by_side = [](const auto& rows) {
      return rows.class_stride != 1 && rows.axes.inner().strides[0] == 1 &&
             rows.axes.inner().size >= least_rows;
    };
    const SumOptions& options = pass.options;
    return active_kernels<SlabKernels>().sum[pass.logits.type()] != nullptr && pass.classes > 0 &&
           side_by_side(pass.logits) && (!pass.grad || side_by_side(*pass.grad)) &&
           !pass.log_probs && !pass.probabilities && pass.weights.data() == nullptr &&
           options.transform.cap == 0 && !options.entropy && !options.argmax;
  }

  explicit StridedRows(const SoftmaxPass<float>& pass)
      : pass_(pass),
        kernels_(active_kernels<SlabKernels>()),
        known_(!pass.plan.given.empty()),
        tiles_(math::ceil_div(pass.classes, tile_classes)),
        maxima_(tiles_ * slab_pitch),
        columns_(5 * slab_pitch),
        scratch_(SlabSums::scratch_size),
        rows_(std::min(slab_rows, element_count(pass.plan.row_shape))) {
    // Kernels read whole vectors, and subnormal litter would slow them.
    std::fill_n(maxima_.data(), tiles_ * slab_pitch, 0);
    std::fill_n(columns_.data(), 5 * slab_pitch, 0);
  }

  std::int64_t block_rows() const { return panel_rows; }

  // The blocks that follow are consecutive, and end at this row.
  void expect_rows_until(std::int64_t end) { last_ = end; }

  void summarize(RowBlock& block) {
    if (count_ == 0 || block.begin >= begin_ + count_) {
      flush();
      begin_ = block.begin;
      count_ = std::min(slab_rows, last_ - begin_);
      if (!known_) sum_slab();
    }
    if (known_) return;
    const void* starts[panel_rows];
    pass_.logits.locate(block, starts);
    for (std::int64_t r = 0; r < block.count; ++r) {
      if (!pass_.reads(block.target[r])) {
        block.set_row(r, {}, -HUGE_VAL);
        continue;
      }
      RowSummary summary = rows_[block.begin - begin_ + r].summary;
      summary.target_logit = logit(starts[r], pass_.local(block.target[r]));
      block.set_row(r, summary, pass_.needs.losses ? std::log(summary.sum_exp) : 0);
    }
  }

  void write(const RowBlock& block) {
    for (std::int64_t r = 0; r < block.count; ++r) {
      Row& row = rows_[block.begin - begin_ + r];
      row.summary = block.row(r).summary;
      row.target = block.target[r];
      if (row.target >= target_is_soft) row.form = block.form(r);
    }
  }

  void flush() {
    for (std::int64_t t = 0; pass_.grad && count_ > 0 && t < tiles_; ++t) write_tile(t);
    count_ = 0;
  }

 private:
  // With fewer in a run, vectors are better filled by transposing.
  static constexpr std::int64_t least_rows = 64;

  struct Row {
    RowSummary summary;
    math::GradientForm form;
    std::int64_t target;
  };

  float* column(int index) const { return columns_.data() + index * slab_pitch; }
  float* maxima(std::int64_t t) const { return maxima_.data() + t * slab_pitch; }
  std::int64_t width(std::int64_t t) const {
    return std::min(tile_classes, pass_.classes - t * tile_classes);
  }

  // Calls take(slab, done) for each run of adjacent logits among rows [first, first + count).
  template <class Take>
  void for_each_slab(std::int64_t t, std::int64_t first, std::int64_t count, Take take) const {
    const Rows<const void>& logits = pass_.logits;
    logits.axes.for_each_run(begin_ + first, count, [&](auto at, auto done, std::int64_t rows) {
      take(Slab{element(logits.view, at[0] + t * tile_classes * logits.class_stride), rows,
                width(t), logits.class_stride},
           done);
    });
  }

  // After its scale; 0 for a class that is not here.
  float logit(const void* row, std::int64_t place) const {
    if (place < 0 || place >= pass_.classes) return 0;
    return plan::visit_floating(pass_.logits.view.dtype, [&]<class T>(T) {
      const T x = static_cast<const T*>(row)[place * pass_.logits.class_stride];
      return static_cast<float>(math::widen(x)) * static_cast<float>(pass_.plan.transform.scale);
    });
  }

  void sum_slab() {
    float* const sum_exp = column(0);
    float* const spread_sum = column(1);
    const double unit = pass_.spread_unit;
    for (std::int64_t t = 0; t < tiles_; ++t) {
      float* const max = maxima(t);
      t == 0 ? std::fill_n(max, count_, -INFINITY) : std::copy_n(maxima(t - 1), count_, max);
      for_each_slab(t, 0, count_, [&](const Slab& slab, std::int64_t done) {
        kernels_.sum[pass_.logits.type()](
            slab, pass_.options, {max + done, sum_exp + done, spread_sum + done, scratch_.data()});
      });
      for (std::int64_t r = 0; r < count_; ++r) {
        const RowSummary part{.max = max[r],
                              .sum_exp = sum_exp[r],
                              .spread_sum = pass_.options.spread ? unit * spread_sum[r] : 0,
                              .spread_mass = unit * static_cast<double>(width(t))};
        rows_[r].summary = t == 0 ? part : math::merge_summaries(rows_[r].summary, part);
      }
    }
  }

  void write_tile(std::int64_t t) {
    float* const shift = column(0);
    float* const prob = column(1);
    float* const spread = column(2);
    float* const target_term = column(3);
    float* const target = column(4);
    for (std::int64_t r = 0; r < count_; ++r) {
      const Row& row = rows_[r];
      const double max = known_ ? row.summary.max : maxima(t)[r];
      math::GradientFactors<float> factors{row.target == target_is_bad ? NAN : 0, 0, 0, 0};
      if (row.target >= target_is_soft) {
        factors = math::gradient_factors<float>(
            known_ ? row.form : math::against_run(row.form, row.summary.max, max),
            row.summary.sum_exp, pass_.spread_unit, pass_.plan.transform.scale);
      }
      shift[r] = math::shift_for(static_cast<float>(max));
      prob[r] = factors.prob;
      spread[r] = factors.spread + 0;  // as in RunFactors
      target_term[r] = factors.target;
      const std::int64_t place = pass_.local(row.target) - t * tile_classes;
      target[r] = row.target == target_is_ignored ? NAN : static_cast<float>(place);
    }
    const Rows<void>& grad = *pass_.grad;
    grad.axes.for_each_run(begin_, count_, [&](auto at, std::int64_t first, std::int64_t rows) {
      for_each_slab(t, first, rows, [&](const Slab& slab, std::int64_t done) {
        const std::int64_t r = first + done;
        void* const out = element(grad.view, at[0] + done + t * tile_classes * grad.class_stride);
        kernels_.gradient[grad.type()](slab, pass_.plan.transform,
                                       {shift + r, prob + r, spread + r, target_term + r,
                                        target + r, out, grad.class_stride, grad.stream});
      });
    });
  }

  const SoftmaxPass<float>& pass_;
  const SlabKernels& kernels_;
  bool known_;
  std::int64_t tiles_;
  Buffer<float> maxima_;  // what each tile was summed against
  Buffer<float> columns_, scratch_;
  std::vector<Row> rows_;
  std::int64_t begin_ = 0, count_ = 0;  // the slab
  std::int64_t last_ = 0;
};

}  // namespace samedice::cpu
