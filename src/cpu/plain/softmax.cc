#include <algorithm>
#include <cmath>

#include "cpu/softmax_kernels.h"
#include "math/convert.h"

namespace samedice::cpu {
namespace {

template <class Real, class T>
void log_probs(const LogProbRun<Real>& run) {
  const auto [z, max, log_sum, out] = run;
  for (std::int64_t i = 0; i < out.count; ++i) {
    static_cast<T*>(out.data)[i] = math::narrow<T>((z[i] - max) - log_sum);
  }
}

template <class Real, class T>
void gradient(const GradientRun<Real>& run) {
  const RunOut& out = run.out;
  const math::GradientFactors<Real> factors = run.factors;
  for (std::int64_t i = 0; i < out.count; ++i) {
    Real e = run.values[i];
    Real factor = factors.prob;
    if (!run.exponentiated) {
      const Real d = run.values[i] - run.shift;
      e = std::exp(d);
      if (e != 0) factor += factors.slope * d;
    }
    const Real spread = factors.spread * (run.mass != nullptr ? run.mass[i] : 1);
    Real value = math::logit_gradient(e, factor, spread + (i == run.target ? factors.target : 0));
    if (run.cap != 0) value *= math::softcap_slope<Real>(run.values[i], run.cap, 1);
    static_cast<T*>(out.data)[i] = math::narrow<T>(value);
  }
}

template <class Real, class T>
void sum_run(Run<Real>& run, const SumOptions& options, Keep keep) {
  const auto cap = static_cast<Real>(options.transform.cap);
  const auto scale =
      static_cast<Real>(options.transform.scale / (cap == 0 ? 1 : options.transform.cap));
  const auto logit = [&](std::int64_t i) {
    return static_cast<Real>(math::widen(static_cast<const T*>(run.logits)[i]));
  };
  const auto transform = [=](Real x) { return cap == 0 ? x * scale : cap * std::tanh(x * scale); };
  std::int64_t argmax = 0;
  Real largest = -INFINITY;
  for (std::int64_t i = 0; i < run.count; ++i) {
    if (const Real x = logit(i); x > largest) {
      largest = x;
      argmax = i;
    }
  }
  run.largest = largest;
  run.argmax = options.argmax ? argmax : -1;
  run.max = std::max(run.max, transform(largest));
  run.target_logit = run.target >= 0 && run.target < run.count ? transform(logit(run.target)) : 0;

  const Real shift = math::shift_for(run.max);
  RowSummary sums;
  for (std::int64_t i = 0; i < run.count; ++i) {
    const Real z = transform(logit(i));
    const Real d = z - shift;
    const Real e = std::exp(d);
    sums.sum_exp += e;
    if (options.entropy) sums.entropy_sum += math::weighted(e, d);
    if (options.spread) {
      const double mass = run.mass != nullptr ? run.mass[i] : 1;
      sums.spread_sum += math::weighted(mass, d);
      sums.spread_mass += mass;
    }
    if (keep != Keep::nothing) run.kept[i] = keep == Keep::exps ? e : z;
  }
  run.sum_exp = static_cast<Real>(sums.sum_exp);
  run.spread_sum = static_cast<Real>(sums.spread_sum);
  run.spread_mass = static_cast<Real>(sums.spread_mass);
  run.entropy_sum = static_cast<Real>(sums.entropy_sum);
}

template <class Real, class T>
void sum(Run<Real>* runs, std::int64_t count, const SumOptions& options, Keep keep) {
  for (std::int64_t i = 0; i < count; ++i) {
    if (runs[i].pending != nullptr) gradient<Real, T>(*runs[i].pending);
    if (runs[i].pending_log_probs != nullptr) log_probs<Real, T>(*runs[i].pending_log_probs);
    if (runs[i].continues) runs[i].max = runs[i - 1].max;
    sum_run<Real, T>(runs[i], options, keep);
  }
}

template <class Real, class... T>
constexpr SoftmaxKernels<Real> table_of{
    {sum<Real, T>...}, {log_probs<Real, T>...}, {gradient<Real, T>...}, {}};

}  // namespace

template <>
const SoftmaxKernels<float>& kernels_for<SoftmaxKernels<float>, Isa::plain>() {
  return table_of<float, float, Float16, BFloat16, double>;
}

template <>
const SoftmaxKernels<double>& kernels_for<SoftmaxKernels<double>, Isa::plain>() {
  return table_of<double, float, Float16, BFloat16, double>;
}

template <>
const SlabKernels& kernels_for<SlabKernels, Isa::plain>() {
  static constexpr SlabKernels none{};
  return none;
}

template <>
const PanelKernels<float>& kernels_for<PanelKernels<float>, Isa::plain>() {
  static constexpr PanelKernels<float> none{};
  return none;
}

template <>
const PanelKernels<double>& kernels_for<PanelKernels<double>, Isa::plain>() {
  static constexpr PanelKernels<double> none{};
  return none;
}

}  // namespace samedice::cpu
