#include <hwy/contrib/math/math-inl.h>

#include <cmath>

#include "cpu/simd/exp.h"
#include "cpu/simd/fetcher.h"
#include "cpu/softmax_kernels.h"

namespace samedice::cpu {
namespace simd {
namespace {

SAMEDICE_INLINE VF shift_for(VF max) { return hn::IfThenZeroElse(max == splat(-INFINITY), max); }

// Steps through the classes of the rows from r on, saying for which of them each is the target.
class TargetMatcher {
 public:
  SAMEDICE_INLINE TargetMatcher(const Panel& panel, std::int64_t r)
      : away_(hn::LoadU(d32, reinterpret_cast<const std::uint32_t*>(panel.target + r))) {}

  SAMEDICE_INLINE hn::Mask<DF> next() {
    const auto here = hn::RebindMask(df, away_ == hn::Zero(d32));
    away_ -= hn::Set(d32, 1);
    return here;
  }

 private:
  V32 away_;
};

// In three loops, each short enough for the processor to overlap several vectors of rows.
template <bool extras>
SAMEDICE_INLINE void sum_as(Panel& panel, const SumOptions<float> options, const Prefetch& next) {
  const std::int64_t rows = panel.rows;
  const std::int64_t end = panel.classes * panel_pitch;
  const float* const z = panel.z;
  float* const exps = panel.exps;
  for (std::int64_t r = 0; r < rows; r += lanes) {
    TargetMatcher matcher(panel, r);
    VF max = splat(-INFINITY);
    VF target_logit = hn::Zero(df);
    for (std::int64_t at = r; at < end; at += panel_pitch) {
      max = hn::Max(max, load(z + at));
      target_logit = hn::IfThenElse(matcher.next(), load(z + at), target_logit);
    }
    store(max, panel.max + r);
    store(target_logit, panel.target_logit + r);
  }

  Fetcher fetcher(next);
  for (std::int64_t r = 0; r < rows; r += lanes) {
    const VF shift = shift_for(load(panel.max + r));
    VF sum = hn::Zero(df);
    VF spread = sum;
    VF entropy = sum;
    for (std::int64_t at = r, c = 0; at < end; at += panel_pitch, ++c) {
      fetcher.step<lanes>();
      const VF d = load(z + at) - shift;
      const VF e = exp_nonpositive(d);
      store(e, exps + at);
      sum += e;
      if constexpr (extras) {
        spread += options.mass != nullptr ? weighted(splat(options.mass[c]), d) : d;
        entropy = hn::MulAdd(e, finite_exponent(d), entropy);
      }
    }
    store(sum, panel.sum_exp + r);
    if (options.spread) store(spread, panel.spread_sum + r);
    if (options.entropy) store(entropy, panel.entropy_sum + r);
  }

  for (std::int64_t r = 0; r < rows; r += lanes) {
    // Highway's logarithm takes neither 0 nor NaN; the sum is at least 1 otherwise.
    const VF sum = load(panel.sum_exp + r);
    const VF unusual = hn::IfThenElse(is_number(sum), splat(-INFINITY), sum);
    store(hn::IfThenElse(sum > hn::Zero(df), hn::Log(df, sum), unusual), panel.log_sum + r);
  }
}

void sum(Panel& panel, const SumOptions<float>& options, const Prefetch& next) {
  if (options.spread || options.entropy) return sum_as<true>(panel, options, next);
  sum_as<false>(panel, options, next);
}

void argmax(Panel& panel) {
  for (std::int64_t r = 0; r < panel.rows; r += lanes) {
    VF first = hn::Zero(df);
    for (std::int64_t c = panel.classes - 1; c >= 0; --c) {
      const auto largest = load(panel.z + c * panel_pitch + r) == load(panel.max + r);
      first = hn::IfThenElse(largest, splat(static_cast<float>(c)), first);
    }
    store(first, panel.argmax + r);
  }
}

void gradient(Panel& panel, const float* mass, float cap, bool sloped, const Prefetch& next) {
  Fetcher fetcher(next);
  for (std::int64_t r = 0, rows = panel.rows; r < rows; r += lanes) {
    const math::GradientFactors<VF> factors{
        load(panel.factors.prob + r), load(panel.factors.slope + r), load(panel.factors.spread + r),
        load(panel.factors.target + r)};
    const VF shift = shift_for(load(panel.max + r));

    TargetMatcher matcher(panel, r);
    const float* z = panel.z + r;
    float* exps = panel.exps + r;
    for (std::int64_t c = 0, classes = panel.classes; c < classes; ++c) {
      fetcher.step<lanes>();
      const VF spread = mass != nullptr ? factors.spread * splat(mass[c]) : factors.spread;
      const VF taken = spread + hn::IfThenElseZero(matcher.next(), factors.target);
      VF factor = factors.prob;
      if (sloped) factor = hn::MulAdd(factors.slope, finite_exponent(load(z) - shift), factor);
      VF result = math::logit_gradient(load(exps), factor, taken);
      if (cap != 0) result *= math::softcap_slope(load(z), splat(cap), splat(1));
      store(result, exps);

      z += panel_pitch;
      exps += panel_pitch;
    }
  }
}

void log_probs(Panel& panel) {
  for (std::int64_t r = 0; r < panel.rows; r += lanes) {
    const VF max = load(panel.max + r);
    const VF log_sum = load(panel.log_sum + r);
    for (std::int64_t c = 0; c < panel.classes; ++c) {
      float* z = panel.z + c * panel_pitch + r;
      store((load(z) - max) - log_sum, z);
    }
  }
}

}  // namespace
}  // namespace simd

template <>
const PanelKernels& kernels_for<PanelKernels, simd::isa>() {
  static constexpr PanelKernels table{simd::sum, simd::argmax, simd::gradient, simd::log_probs};
  return table;
}

}  // namespace samedice::cpu
