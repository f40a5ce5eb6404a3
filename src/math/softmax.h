// What cross-entropy and token statistics share: the row summary's algebra and the form of the
// gradient.
#pragma once

#include <cmath>

#include "math/inline.h"
#include "samedice/row_summary.h"

namespace samedice::math {

// z = cap * tanh(scale * x / cap), or scale * x when cap is 0.
struct LogitTransform {
  double scale = 1;
  double cap = 0;
};

// What to subtract from logits whose maximum is `max`. Minus infinity from itself would be NaN.
template <class Real>
SAMEDICE_INLINE Real shift_for(Real max) {
  return max == -static_cast<Real>(INFINITY) ? Real{0} : max;
}

// a * b, except that no weight on an infinite term gives 0.
SAMEDICE_INLINE double weighted(double a, double b) {
  // Not &&, whose branch would keep loops from vectorising.
  return (static_cast<int>(a == 0) & static_cast<int>(__builtin_fabs(b) == INFINITY)) != 0 ? 0
                                                                                           : a * b;
}

// The slow steps at the end of a row. A GPU has a quicker set for logits below f64.
struct RowOps {
  SAMEDICE_INLINE static double exp(double x) { return std::exp(x); }
  SAMEDICE_INLINE static double log(double x) { return std::log(x); }
  SAMEDICE_INLINE static double over_sum(double x, double sum_exp) { return x / sum_exp; }
};

// The same classes, summarised against a maximum that is at least their own.
template <class Ops = RowOps>
SAMEDICE_INLINE RowSummary rebased(RowSummary s, double max) {
  if (s.max == max) return s;
  const double step = shift_for(s.max) - shift_for(max);
  const double factor = Ops::exp(s.max - shift_for(max));
  s.entropy_sum = weighted(factor, s.entropy_sum + weighted(s.sum_exp, step));
  s.spread_sum += weighted(s.spread_mass, step);
  s.sum_exp *= factor;
  s.max = max;
  return s;
}

// Whether `s` has a better claim to the arg-max than `other`.
SAMEDICE_INLINE bool outranks(const RowSummary& s, const RowSummary& other) {
  if (s.argmax < 0 || other.argmax < 0) return s.argmax >= 0;
  if (s.spread_sum != other.spread_sum) return s.spread_sum > other.spread_sum;
  return s.max != other.max ? s.max > other.max : s.argmax < other.argmax;
}

SAMEDICE_INLINE RowSummary merge_summaries(const RowSummary& first, const RowSummary& second) {
  // No references to the winners, which would force both out of a GPU's registers.
  const double max = second.max > first.max ? second.max : first.max;
  const bool second_wins = outranks(second, first);
  const double argmax = second_wins ? second.argmax : first.argmax;
  const double largest = second_wins ? second.spread_sum : first.spread_sum;
  const RowSummary a = rebased(first, max);
  const RowSummary b = rebased(second, max);
  return {max,
          a.sum_exp + b.sum_exp,
          a.target_logit + b.target_logit,
          argmax >= 0 ? largest : a.spread_sum + b.spread_sum,
          a.spread_mass + b.spread_mass,
          a.entropy_sum + b.entropy_sum,
          argmax};
}

// A whole row's summary. Its maximum and logarithm stay apart, because their sum would lose the
// logarithm next to a logit like -3e38.
struct Softmax {
  RowSummary summary;
  double log_sum;  // log(sum_exp)

  SAMEDICE_INLINE double lse() const { return summary.max + log_sum; }
  SAMEDICE_INLINE double target_log_prob() const {
    return (summary.target_logit - summary.max) - log_sum;
  }
  SAMEDICE_INLINE double entropy() const { return log_sum - summary.entropy_sum / summary.sum_exp; }
};

// Every gradient here is, with p the probabilities, d = z - max and a the spread target:
//   dL/dz[c] = p[c] * (prob + slope * d[c]) - spread * a[c] - target * (c is the target)
struct GradientForm {
  double prob = 0;
  double slope = 0;
  double spread = 0;
  double target = 0;
};

// The same gradient in terms of e and d taken against `run_max`, the maximum of some of the row's
// classes, instead of the row's own.
SAMEDICE_INLINE GradientForm against_run(GradientForm form, double row_max, double run_max) {
  if (run_max == row_max) return form;
  const double factor = std::exp(run_max - shift_for(row_max));
  if (form.slope != 0 && factor != 0) form.prob += form.slope * (run_max - row_max);
  form.prob *= factor;
  form.slope *= factor;
  return form;
}

// A GradientForm in the terms that a kernel has at hand: for exponentials instead of probabilities,
// and with the logit scale folded in. Value is a number or a vector of them.
template <class Value>
struct GradientFactors {
  Value prob, slope, spread, target;
};

// `spread_unit` is what turns the kernel's masses into the spread target.
template <class Real, class Ops = RowOps>
SAMEDICE_INLINE GradientFactors<Real> gradient_factors(const GradientForm& form, double sum_exp,
                                                       double spread_unit, double logit_scale) {
  const double to_prob = Ops::over_sum(logit_scale, sum_exp);
  return {static_cast<Real>(to_prob * form.prob), static_cast<Real>(to_prob * form.slope),
          static_cast<Real>(logit_scale * form.spread * spread_unit),
          static_cast<Real>(logit_scale * form.target)};
}

// Before the soft cap's slope. `factor` is prob + slope * d, and `taken` is the spread term plus,
// at the target, the target term. The difference is formed before any rounding to 16 bits, since
// p - 1 cancels.
template <class Value>
SAMEDICE_INLINE Value logit_gradient(Value e, Value factor, Value taken) {
  return e * factor - taken;
}

template <class Value>
SAMEDICE_INLINE Value softcap_slope(Value z, Value cap, Value one) {
  const Value tanh = z / cap;
  return (one - tanh) * (one + tanh);
}

}  // namespace samedice::math
