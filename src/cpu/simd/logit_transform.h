// math::LogitTransform, of several vectors at a time.
#pragma once

#include <hwy/contrib/math/math-inl.h>

#include "cpu/simd/exp.h"
#include "math/softmax.h"

namespace samedice::cpu::simd {

// Within 2e-7, and NaN for NaN. Highway's takes four times as long as the polynomial, which is all
// that logits below five eighths of their cap need.
template <int n>
SAMEDICE_INLINE void tanh(VF (&x)[n]) {
  // The minimax polynomial in x^2 for (tanh(x) - x) / x^3 on [0, 0.625].
  constexpr float terms[] = {-0.00570498336f, 0.0206390841f, -0.0537397141f, 0.133314422f,
                             -0.333332819f};
  VF square[n], p[n];
  auto any_large = hn::FirstN(df, 0);
  SAMEDICE_UNROLL for (int k = 0; k < n; ++k) {
    square[k] = x[k] * x[k];
    any_large = hn::Or(any_large, square[k] > splat(0.625f * 0.625f));
    p[k] = splat(terms[0]);
  }
  SAMEDICE_UNROLL for (int j = 1; j < 5; ++j) {
    SAMEDICE_UNROLL for (int k = 0; k < n; ++k) p[k] =
        in_order(hn::MulAdd(p[k], square[k], splat(terms[j])));
  }
  SAMEDICE_UNROLL for (int k = 0; k < n; ++k) p[k] = hn::MulAdd(p[k] * square[k], x[k], x[k]);
  if (!hn::AllFalse(df, any_large)) {
    VF e[n];
    SAMEDICE_UNROLL for (int k = 0; k < n; ++k) e[k] = hn::Abs(x[k]) * splat(-2);
    exp_nonpositive(e);
    SAMEDICE_UNROLL for (int k = 0; k < n; ++k) {
      const VF large = hn::CopySignToAbs(splat(1) - (e[k] + e[k]) / (splat(1) + e[k]), x[k]);
      p[k] = hn::IfThenElse(square[k] > splat(0.625f * 0.625f), large, p[k]);
    }
  }
  SAMEDICE_UNROLL for (int k = 0; k < n; ++k) x[k] = p[k];
}

template <int n>
SAMEDICE_INLINE void tanh(VD (&x)[n]) {
  SAMEDICE_UNROLL for (int k = 0; k < n; ++k) x[k] =
      hn::IfThenElse(hn::Eq(x[k], x[k]), hn::Tanh(tag<double>, x[k]), x[k]);
}

template <class Real>
class Transform {
 public:
  SAMEDICE_INLINE explicit Transform(const math::LogitTransform& transform)
      : scale_(static_cast<Real>(transform.scale / (transform.cap != 0 ? transform.cap : 1))),
        cap_(static_cast<Real>(transform.cap)),
        scaled_(opaque(scale_ != 1)),
        capped_(opaque(transform.cap != 0)) {}

  SAMEDICE_INLINE bool changes() const { return scaled_ || capped_; }

  template <bool may_cap, int n>
  SAMEDICE_INLINE void apply(Reals<Real> (&x)[n]) const {
    if (scaled_) {
      SAMEDICE_UNROLL for (int k = 0; k < n; ++k) x[k] *= all<Real>(scale_);
    }
    if (may_cap && capped_) {
      tanh(x);
      SAMEDICE_UNROLL for (int k = 0; k < n; ++k) x[k] *= all<Real>(cap_);
    }
  }

 private:
  Real scale_, cap_;
  bool scaled_, capped_;
};

}  // namespace samedice::cpu::simd
