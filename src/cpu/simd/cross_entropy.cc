// The commonest loss of narrow rows, shuffled in registers. It takes the steps of softmax_panel.cc
// in their order, so the bits are the same, in three quarters of the time.
#include "cpu/cross_entropy.h"

#include "cpu/simd/logarithm.h"
#include "cpu/simd/narrow_rows.h"
#include "cpu/softmax_kernels.h"
#include "math/cross_entropy.h"
#include "math/targets.h"

namespace samedice::cpu {
namespace simd {
namespace {

struct alignas(64) Columns {
  using Column = float[panel_rows];
  Column target, max, target_logit, sum, log_sum, factor;
  VF exps[panel_rows / lanes][16];
};

// A few at a time, or their terms would not fit the registers.
template <int n>
SAMEDICE_INLINE void exponentiate(VF* v) {
  constexpr int some = n < 6 ? n : 4;
  VF part[some];
  SAMEDICE_UNROLL_NARROW for (int k = 0; k < some; ++k) part[k] = v[k];
  exp_nonpositive(part);
  SAMEDICE_UNROLL_NARROW for (int k = 0; k < some; ++k) v[k] = part[k];
  if constexpr (n > some) exponentiate<n - some>(v + some);
}

template <int n>
void sum_rows(const NarrowLoss call, Columns& columns) {
  // Each of the two loops fetches what the other will need next.
  const float* const wanted = call.grad != nullptr ? call.grad : call.logits;
  const std::int64_t distance = call.grad != nullptr ? 0 : fetch_distance;
  for (std::int64_t r = 0; r < call.rows; r += lanes) {
    VF v[n];
    SAMEDICE_UNROLL_NARROW for (int c = 0; c < n; ++c) {
      prefetch(wanted + r * n + c * lanes, distance);
      v[c] = load(call.logits + r * n + c * lanes);
    }
    shuffle<Shuffle::zip>(v);
    const VF target = load(columns.target + r);
    VF max = v[0], target_logit = v[0];
    SAMEDICE_UNROLL_NARROW for (int c = 1; c < n; ++c) {
      max = hn::Max(max, v[c]);
      target_logit = hn::IfThenElse(target == splat(static_cast<float>(c)), v[c], target_logit);
    }
    store(max, columns.max + r);
    store(target_logit, columns.target_logit + r);
    SAMEDICE_UNROLL_NARROW for (int c = 0; c < n; ++c) v[c] -= shift_for(max);
    exponentiate<n>(v);
    VF sum = v[0];
    SAMEDICE_UNROLL_NARROW for (int c = 1; c < n; ++c) sum += v[c];
    store(sum, columns.sum + r);
    SAMEDICE_UNROLL_NARROW for (int c = 0; c < n; ++c) columns.exps[r / lanes][c] = v[c];
  }
}

template <int n>
void write_gradient(const NarrowLoss call, const Columns& columns) {
  const auto shared = math::gradient_factors<float>(call.form, 1, 0, 1);
  const VF elsewhere = splat(shared.spread), at_target = splat(shared.spread + shared.target);
  for (std::int64_t r = 0; r < call.rows; r += lanes) {
    const VF target = load(columns.target + r), factor = load(columns.factor + r);
    VF v[n];
    SAMEDICE_UNROLL_NARROW for (int c = 0; c < n; ++c) {
      v[c] = math::logit_gradient(
          columns.exps[r / lanes][c], factor,
          hn::IfThenElse(target == splat(static_cast<float>(c)), at_target, elsewhere));
    }
    if (call.skips_rows) {
      const VF blank = hn::IfThenZeroElse(target == splat(math::target_is_ignored), splat(NAN));
      SAMEDICE_UNROLL_NARROW for (int c = 0; c < n; ++c) v[c] =
          hn::IfThenElse(target < splat(0), blank, v[c]);
    }
    shuffle<Shuffle::unzip>(v);
    SAMEDICE_UNROLL_NARROW for (int c = 0; c < n; ++c) {
      prefetch(call.logits + r * n + c * lanes, panel_rows * n * sizeof(float));
      store(v[c], call.grad + r * n + c * lanes);
    }
  }
}

void narrow_loss(const NarrowLoss& given) {
  const NarrowLoss call = given;
  Columns columns;
#pragma omp simd
  for (std::int64_t r = 0; r < call.rows; ++r)
    columns.target[r] = static_cast<float>(call.target[r]);
  visit_narrow(call.classes, [&](auto n) { sum_rows<n>(call, columns); });
  if (call.loss != nullptr) {
    // Not in sum_rows, where the logarithm's long chain would hold up the next rows.
    for (std::int64_t r = 0; r < call.rows; r += lanes)
      store(log_of_sum(load(columns.sum + r)), columns.log_sum + r);
#pragma omp simd
    for (std::int64_t r = 0; r < call.rows; ++r) {
      call.loss[r] = math::row_loss(
          {{columns.max[r], columns.sum[r], columns.target_logit[r]}, columns.log_sum[r]}, 1);
    }
  }
  if (call.grad == nullptr) return;
#pragma omp simd
  for (std::int64_t r = 0; r < call.rows; ++r) {
    columns.factor[r] = math::gradient_factors<float>(call.form, columns.sum[r], 0, 1).prob;
  }
  visit_narrow(call.classes, [&](auto n) { write_gradient<n>(call, columns); });
}

}  // namespace
}  // namespace simd

template <>
const CrossEntropyKernels& kernels_for<CrossEntropyKernels, simd::isa>() {
  static constexpr CrossEntropyKernels table{simd::most_narrow, simd::narrow_loss};
  return table;
}

}  // namespace samedice::cpu
