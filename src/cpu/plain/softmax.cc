#include <algorithm>
#include <cmath>

#include "cpu/softmax_kernels.h"
#include "math/convert.h"

namespace samedice::cpu {
namespace {

template <class Real, class T>
Real load(const void* logits, std::int64_t count, const math::LogitTransform& transform, Real* z,
          const Prefetch& /*next*/) {
  const auto cap = static_cast<Real>(transform.cap);
  const auto scale =
      static_cast<Real>(cap == 0 ? transform.scale : transform.scale / transform.cap);
  Real max = -INFINITY;
  for (std::int64_t i = 0; i < count; ++i) {
    const Real scaled = static_cast<Real>(math::widen(static_cast<const T*>(logits)[i])) * scale;
    z[i] = cap == 0 ? scaled : cap * std::tanh(scaled);
    max = std::max(max, z[i]);
  }
  return max;
}

template <class Real, class T>
RunSums<Real> sum(const SumRun<Real>& run, const Prefetch& /*next*/) {
  const SumOptions<Real>& options = run.options;
  RunSums<double> sums{-HUGE_VAL, 0, 0, 0, 0};
  for (std::int64_t i = 0; i < run.count; ++i) {
    const auto z = static_cast<Real>(math::widen(static_cast<const T*>(run.logits)[i]));
    const Real d = z - run.shift;
    const Real e = std::exp(d);
    sums.max = std::max<double>(sums.max, z);
    sums.exp += e;
    if (options.entropy) sums.entropy += math::weighted(e, d);
    if (options.spread) {
      const double mass = options.mass != nullptr ? options.mass[i] : 1;
      sums.spread += math::weighted(mass, d);
      sums.mass += mass;
    }
    if (run.keep != Keep::nothing) run.kept[i] = run.keep == Keep::exps ? e : z;
  }
  return {static_cast<Real>(sums.max), static_cast<Real>(sums.exp), static_cast<Real>(sums.spread),
          static_cast<Real>(sums.mass), static_cast<Real>(sums.entropy)};
}

template <class Real>
std::int64_t find(const Real* z, std::int64_t count, Real value) {
  const std::int64_t index = std::find(z, z + count, value) - z;
  return index < count ? index : -1;
}

template <class Real, class T>
void log_probs(const Real* z, Real max, Real log_sum, const RunOut& out) {
  for (std::int64_t i = 0; i < out.count; ++i) {
    static_cast<T*>(out.data)[i] = math::narrow<T>((z[i] - max) - log_sum);
  }
}

template <class Real, class T>
void gradient(const GradientRun<Real>& run, const RunOut& out) {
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

// Calls visit(offset in the matrix, offset in the buffer), in the matrix's memory order.
template <class Visit>
void for_each_cell(const Matrix& matrix, std::int64_t pitch, Visit visit) {
  const int inner = std::abs(matrix.strides[0]) < std::abs(matrix.strides[1]) ? 0 : 1;
  const int outer = 1 - inner;
  const std::int64_t steps[2] = {pitch, 1};
  for (std::int64_t i = 0; i < matrix.size[outer]; ++i) {
    for (std::int64_t j = 0; j < matrix.size[inner]; ++j) {
      visit(i * matrix.strides[outer] + j * matrix.strides[inner],
            i * steps[outer] + j * steps[inner]);
    }
  }
}

template <class Real, class T>
void gather(const void* from, const Matrix& matrix, Real* to, std::int64_t pitch) {
  for_each_cell(matrix, pitch, [=](std::int64_t cell, std::int64_t slot) {
    to[slot] = static_cast<Real>(math::widen(static_cast<const T*>(from)[cell]));
  });
}

template <class Real, class T>
void scatter(const Real* from, std::int64_t pitch, void* to, const Matrix& matrix) {
  for_each_cell(matrix, pitch, [=](std::int64_t cell, std::int64_t slot) {
    static_cast<T*>(to)[cell] = math::narrow<T>(from[slot]);
  });
}

template <class Real, class... T>
constexpr SoftmaxKernels<Real> table_of{
    {load<Real, T>...},     {sum<Real, T>...},    find<Real>,           {log_probs<Real, T>...},
    {gradient<Real, T>...}, {gather<Real, T>...}, {scatter<Real, T>...}};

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
const PanelKernels& kernels_for<PanelKernels, Isa::plain>() {
  static constexpr PanelKernels none{};
  return none;
}

}  // namespace samedice::cpu
