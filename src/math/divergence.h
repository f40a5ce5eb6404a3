// One class's share of the divergence between two softmaxes, and of its gradient. There are no
// branches on the data, so that loops vectorise.
#pragma once

#include <cstdint>

#include "math/elementary.h"
#include "math/softmax.h"

namespace samedice::math {

enum class DivergenceKind : std::uint8_t { forward, reverse, mixed };

// A class under one model. A probability that is too small for the type is 0.
template <class Real>
struct Chance {
  Real probability, log;
};

// What turns a row's d = z - max and exp(d) into chances.
template <class Real>
struct Normaliser {
  Real shift, factor, log_sum;

  SAMEDICE_INLINE static Normaliser of(double max, double sum_exp) {
    return {static_cast<Real>(shift_for(max)), static_cast<Real>(1 / sum_exp),
            static_cast<Real>(std::log(sum_exp))};
  }
  SAMEDICE_INLINE Chance<Real> chance(Real d, Real e) const { return {e * factor, d - log_sum}; }
};

// `pull` is the derivative of `value` by the student's log-probability.
template <class Real>
struct DivergenceTerm {
  Real value, pull;
};

// p ln(p / (p + step)), which stays exact for a small step. `moved` is that sum.
template <class Real>
SAMEDICE_INLINE Real against_mixture(Real p, Real moved, Real step) {
  const Real larger = step > 0 ? moved : p;
  const Real smaller = step > 0 ? p : moved;
  const Real twice = minus_twice_log(smaller / larger, (step > 0 ? -step : step) / larger);
  const Real value = p * (step > 0 ? Real{-0.5} : Real{0.5}) * twice;
  return (p == 0 ? 0 : value) + step * 0;  // a NaN goes on through the step
}

// A KL term carries p - q, which sums to 0 and cancels the rounding of the two normalisers.
template <DivergenceKind kind, class Real>
SAMEDICE_INLINE DivergenceTerm<Real> divergence_term(Chance<Real> student, Chance<Real> teacher,
                                                     Real beta, Real one_less_beta) {
  const Real p = student.probability;
  const Real q = teacher.probability;
  if constexpr (kind == DivergenceKind::forward) {
    return {(q == 0 ? 0 : q * (teacher.log - student.log)) + (p - q), p - q};
  } else if constexpr (kind == DivergenceKind::reverse) {
    const Real own = p == 0 ? 0 : p * (student.log - teacher.log);
    // A class that only the teacher rules out makes the divergence infinite, and has no slope.
    return {own - (p - q), own == static_cast<Real>(INFINITY) ? 0 : own};
  } else {
    const Real mixture = one_less_beta * p + beta * q;
    const Real own = one_less_beta * against_mixture(p, mixture, beta * (q - p));
    return {own + beta * against_mixture(q, mixture, one_less_beta * (p - q)), own};
  }
}

// By the logit z after its transform. `row_pull` is the sum over the whole row.
template <class Real>
SAMEDICE_INLINE Real divergence_gradient(Real pull, Real probability, Real row_pull) {
  return pull - probability * row_pull;
}

}  // namespace samedice::math
