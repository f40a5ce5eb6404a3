#include "cpu/simd/exp.h"
#include "cpu/simd/logarithm.h"
#include "cpu/simd/logit_transform.h"
#include "cpu/softmax_kernels.h"

namespace samedice::cpu {
namespace simd {
namespace {

// Kernels take four vectors of rows at a time, which gives the processor independent work.
template <class Real>
constexpr std::int64_t group = 4 * lanes_of<Real>;
static_assert(panel_rows % group<float> == 0);

template <class Real>
SAMEDICE_INLINE void load_four(const Real* from, Reals<Real> (&v)[4]) {
  SAMEDICE_UNROLL for (int k = 0; k < 4; ++k) v[k] = load(from + k * lanes_of<Real>);
}

template <class Real>
SAMEDICE_INLINE void store_four(const Reals<Real> (&v)[4], Real* to) {
  SAMEDICE_UNROLL for (int k = 0; k < 4; ++k) store(v[k], to + k * lanes_of<Real>);
}

template <class Real>
void transform_logits(Panel<Real>& panel, const Transform<Real> transform) {
  Real* const z = panel.z;
  for (std::int64_t r = 0, end = panel.classes * panel_pitch; r < panel.rows; r += group<Real>) {
    for (std::int64_t at = r; at < end; at += panel_pitch) {
      Reals<Real> v[4];
      load_four(z + at, v);
      transform.template apply<true>(v);
      store_four(v, z + at);
    }
  }
}

template <bool with_target, class Real>
SAMEDICE_INLINE void find_maxima(Panel<Real>& panel) {
  using V = Reals<Real>;
  const V zero = hn::Zero(tag<Real>);
  const Real* const z = panel.z;
  for (std::int64_t r = 0, end = panel.classes * panel_pitch; r < panel.rows; r += group<Real>) {
    V max[4], target[4], v[4];
    V target_logit[] = {zero, zero, zero, zero};
    load_four(z + r, max);
    load_four(panel.target + r, target);
    V c = zero;
    for (std::int64_t at = r; at < end; at += panel_pitch, c += all<Real>(1)) {
      load_four(z + at, v);
      SAMEDICE_UNROLL for (int k = 0; k < 4; ++k) {
        max[k] = hn::Max(max[k], v[k]);
        if (with_target) target_logit[k] = hn::IfThenElse(target[k] == c, v[k], target_logit[k]);
      }
    }
    store_four(max, panel.max + r);
    if (with_target) store_four(target_logit, panel.target_logit + r);
  }
}

template <class Real>
void find_argmax(Panel<Real>& panel) {
  for (std::int64_t r = 0; r < panel.rows; r += lanes_of<Real>) {
    Reals<Real> first = hn::Zero(tag<Real>), largest = all<Real>(-INFINITY);
    for (std::int64_t c = 0; c < panel.classes; ++c) {
      const Reals<Real> logit = load(panel.z + c * panel_pitch + r);
      const auto larger = logit > largest;
      first = hn::IfThenElse(larger, all<Real>(static_cast<Real>(c)), first);
      largest = hn::IfThenElse(larger, logit, largest);
    }
    store(first, panel.argmax + r);
    store(largest, panel.spread_sum + r);
  }
}

// Sets `to` to sums over the classes. term(d, place in the panel) turns d = z - max into the terms.
template <class Real, class Term>
SAMEDICE_INLINE void sum_terms(const Panel<Real>& panel, Real* to, Term term) {
  using V = Reals<Real>;
  const Real* const z = panel.z;
  for (std::int64_t r = 0, end = panel.classes * panel_pitch; r < panel.rows; r += group<Real>) {
    const V zero = hn::Zero(tag<Real>);
    V shift[4], v[4];
    V whole[] = {zero, zero, zero, zero};
    SAMEDICE_UNROLL for (int k = 0; k < 4; ++k) shift[k] =
        shift_for(load(panel.max + r + k * lanes_of<Real>));
    for (std::int64_t at = r; at < end;) {
      // Sixteen classes at a time, so that few small terms are rounded against a large one.
      V part[] = {zero, zero, zero, zero};
      for (const std::int64_t stop = lesser(end, at + 16 * panel_pitch); at < stop;
           at += panel_pitch) {
        load_four(z + at, v);
        SAMEDICE_UNROLL for (int k = 0; k < 4; ++k) v[k] -= shift[k];
        term(v, at);
        SAMEDICE_UNROLL for (int k = 0; k < 4; ++k) part[k] += v[k];
      }
      SAMEDICE_UNROLL for (int k = 0; k < 4; ++k) whole[k] += part[k];
    }
    store_four(whole, to + r);
  }
}

template <class Real>
void sum(Panel<Real>& panel, const SumOptions& options) {
  using V = Reals<Real>;
  constexpr std::int64_t width = lanes_of<Real>;
  Real* const exps = panel.exps;
  const Real* const masses = panel.mass;
  const Transform<Real> transform(options.transform);
  if (options.argmax) find_argmax(panel);
  if (transform.changes()) transform_logits(panel, transform);
  panel.wants_losses ? find_maxima<true>(panel) : find_maxima<false>(panel);

  if (masses != nullptr) {
    sum_terms(panel, panel.spread_mass,
              [=](V(&d)[4], std::int64_t at) SAMEDICE_INLINE_LAMBDA { load_four(masses + at, d); });
  }
  if (options.spread && panel.wants_losses) {
    sum_terms(panel, panel.spread_sum, [=](V(&d)[4], std::int64_t at) SAMEDICE_INLINE_LAMBDA {
      if (masses == nullptr) return;
      SAMEDICE_UNROLL for (int k = 0; k < 4; ++k) d[k] =
          weighted(load(masses + at + k * width), d[k]);
    });
  }
  const typename Panel<Real>::Wanted wanted[] = {panel.wanted[0], panel.wanted[1]};
  std::int64_t done = 0;
  sum_terms(panel, panel.sum_exp, [&](V(&d)[4], std::int64_t at) SAMEDICE_INLINE_LAMBDA {
    SAMEDICE_UNROLL for (const auto& [first, bytes] : wanted) {
      SAMEDICE_UNROLL for (std::int64_t k = 0; k < group<Real>; k += 64 / sizeof(Real)) {
        prefetch(first, (done + k) * bytes);
      }
    }
    done += group<Real>;
    exp_nonpositive(d);
    store_four(d, exps + at);
  });
  if (options.entropy) {
    sum_terms(panel, panel.entropy_sum, [=](V(&d)[4], std::int64_t at) SAMEDICE_INLINE_LAMBDA {
      SAMEDICE_UNROLL for (int k = 0; k < 4; ++k) d[k] =
          load(exps + at + k * width) * finite_exponent(d[k]);
    });
  }

  for (std::int64_t r = 0; panel.wants_losses && r < panel.rows; r += width) {
    store(log_of_sum(load(panel.sum_exp + r)), panel.log_sum + r);
  }
}

// `general` adds masses, the slope and the soft cap.
template <class Real, bool general>
void gradient_as(Panel<Real>& panel, const SumOptions& options) {
  using V = Reals<Real>;
  constexpr int n = general ? 1 : 4;
  const std::int64_t end = panel.classes * panel_pitch;
  const Real* const z = panel.z;
  const Real* const masses = general ? panel.mass : nullptr;
  Real* const exps = panel.exps;
  const auto cap = static_cast<Real>(options.transform.cap);
  const bool sloped = general && options.entropy;
  for (std::int64_t first = 0; first < panel.rows; first += n * lanes_of<Real>) {
    math::GradientFactors<V> factors[n];
    V target[n];
    SAMEDICE_UNROLL for (int k = 0; k < n; ++k) {
      const std::int64_t r = first + k * lanes_of<Real>;
      factors[k] = {load(panel.factors.prob + r), load(panel.factors.slope + r),
                    load(panel.factors.spread + r), load(panel.factors.target + r)};
      target[k] = load(panel.target + r);
    }
    const V shift = shift_for(load(panel.max + first));
    V c = hn::Zero(tag<Real>);
    for (std::int64_t start = first; start < end; start += panel_pitch, c += all<Real>(1)) {
      SAMEDICE_UNROLL for (int k = 0; k < n; ++k) {
        const std::int64_t at = start + k * lanes_of<Real>;
        const V spread =
            masses != nullptr ? factors[k].spread * load(masses + at) : factors[k].spread;
        const V taken = hn::IfThenElse(target[k] == c, spread + factors[k].target, spread);
        V factor = factors[k].prob;
        if (sloped)
          factor = hn::MulAdd(factors[k].slope, finite_exponent(load(z + at) - shift), factor);
        V result = math::logit_gradient(load(exps + at), factor, taken);
        if (general && cap != 0)
          result *= math::softcap_slope(load(z + at), all<Real>(cap), all<Real>(1));
        store(result, exps + at);
      }
    }
  }
}

template <class Real>
void gradient(Panel<Real>& panel, const SumOptions& options) {
  const bool general = options.entropy || options.transform.cap != 0 || panel.mass != nullptr;
  (general ? gradient_as<Real, true> : gradient_as<Real, false>)(panel, options);
}

template <class Real>
void log_probs(Panel<Real>& panel) {
  Real* const z = panel.z;
  for (std::int64_t r = 0, end = panel.classes * panel_pitch; r < panel.rows; r += lanes_of<Real>) {
    const Reals<Real> max = load(panel.max + r);
    const Reals<Real> log_sum = load(panel.log_sum + r);
    for (std::int64_t at = r; at < end; at += panel_pitch)
      store((load(z + at) - max) - log_sum, z + at);
  }
}

template <class Real>
constexpr PanelKernels<Real> table_of{sum<Real>, gradient<Real>, log_probs<Real>};

}  // namespace
}  // namespace simd

template <>
const PanelKernels<float>& kernels_for<PanelKernels<float>, simd::isa>() {
  return simd::table_of<float>;
}

template <>
const PanelKernels<double>& kernels_for<PanelKernels<double>, simd::isa>() {
  return simd::table_of<double>;
}

}  // namespace samedice::cpu
