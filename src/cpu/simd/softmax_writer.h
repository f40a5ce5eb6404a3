// Writes a run's gradient or log-probabilities in steps, so that other work can go between them.
#pragma once

#include "cpu/simd/exp.h"
#include "cpu/softmax_kernels.h"

namespace samedice::cpu::simd {

// Stores value(i, near) for each vector; `near` is false where element `special` cannot be in it.
// A `pending` run is known to have no NaN.
template <class T, class Value, bool pending = false>
class RunWriter {
  static constexpr std::int64_t width = lanes_of<RealFor<T>>;
  static constexpr std::int64_t pair = 2 * width;
  static constexpr std::int64_t line = 64 / sizeof(T);

 public:
  // Writes both ragged ends at once, which leaves whole pairs of vectors for the steps.
  SAMEDICE_INLINE RunWriter(const RunOut& run, std::int64_t special, Value value)
      : value_(value), out_(static_cast<T*>(run.data)), special_(special), stream_(run.stream) {
    const std::int64_t count = run.count;
    end_ = count / pair * pair;
    if (run.stream) {
      constexpr std::int64_t unit = pair > line ? pair : line;

      at_ = static_cast<std::int64_t>(-reinterpret_cast<std::uintptr_t>(out_) % 64 / sizeof(T));
      end_ = at_ + (count - at_) / unit * unit;
      // The next run's ends will need their lines.
      if (at_ != 0 || end_ != count) prefetch(out_ + count, count * sizeof(T) - 1);
    }
    if (at_ != 0) {
      // Not by masked stores: they would fetch the line that is about to be streamed.
      T head[line];
      for (std::int64_t i = 0; i < at_; i += width) store(value_(i, true), head + i);
      std::memcpy(out_, head, at_ * sizeof(T));
    }
    for (std::int64_t i = end_; i < count; i += width) store(value_(i, true), out_ + i, count - i);
  }

  template <int pairs>
  SAMEDICE_INLINE bool can_step() const {
    return at_ + pairs * pair <= end_;
  }

  template <int pairs>
  SAMEDICE_INLINE void step() {
    Reals<RealFor<T>> v[2 * pairs];
    const auto compute = [&](bool near) SAMEDICE_INLINE_LAMBDA {
      SAMEDICE_UNROLL for (int k = 0; k < 2 * pairs; ++k) v[k] = value_(at_ + k * width, near);
    };
    HWY_UNLIKELY(static_cast<std::uint64_t>(special_ - at_) < pairs * pair) ? compute(true)
                                                                            : compute(false);
    const auto write = [&](Store kind) SAMEDICE_INLINE_LAMBDA {
      SAMEDICE_UNROLL for (int k = 0; k < 2 * pairs; k += 2) {
        if constexpr (pending) {
          store_two_numbers(v[k], v[k + 1], out_ + at_ + k * width, kind);
        } else {
          store_two(v[k], v[k + 1], out_ + at_ + k * width, kind);
        }
      }
    };
    HWY_LIKELY(stream_) ? write(Store::streamed) : write(Store::cached);
    at_ += pairs * pair;
  }

  SAMEDICE_INLINE void finish() {
    while (can_step<1>()) step<1>();
  }

 private:
  Value value_;
  T* out_;
  std::int64_t special_;
  std::int64_t at_ = 0;
  std::int64_t end_;
  bool stream_;
};

enum class Gradient { pending, from_exps, from_logits };

template <class T, Gradient kind, class Real>
SAMEDICE_INLINE auto gradient_writer(const GradientRun<Real>& run) {
  using V = Reals<Real>;
  // Adding 0 turns a spread of -0 into +0, so that every way below gives zeros the same sign.
  const math::GradientFactors<V> factors{all<Real>(run.factors.prob), all<Real>(run.factors.slope),
                                         all<Real>(run.factors.spread + 0),
                                         all<Real>(run.factors.target)};
  const Real* const values = run.values;
  const Real* const mass = kind == Gradient::pending ? nullptr : run.mass;
  const bool bare = opaque(run.factors.spread == 0);  // which saves a subtraction
  const Real shift = run.shift;
  const Real cap = run.cap;
  const bool capped = opaque(cap != 0);
  const std::int64_t target = run.target >= 0 && run.target < run.out.count ? run.target : -1;
  const auto value = [=](std::int64_t i, bool near) SAMEDICE_INLINE_LAMBDA {
    const V v = load(values + i);
    if (kind == Gradient::pending && !near && bare)
      return math::logit_gradient(v, factors.prob, hn::Zero(tag<Real>));
    V taken = mass != nullptr ? factors.spread * load(mass + i) : factors.spread;
    if (near) {
      const auto here = hn::Iota(tag<Real>, 0) == all<Real>(static_cast<Real>(target - i));
      taken += hn::IfThenElseZero(here, factors.target);
    }
    if constexpr (kind != Gradient::from_logits)
      return math::logit_gradient(v, factors.prob, taken);
    V e[] = {v - all<Real>(shift)};
    const V factor = hn::MulAdd(factors.slope, finite_exponent(e[0]), factors.prob);
    exp_nonpositive(e);
    const V result = math::logit_gradient(e[0], factor, taken);
    return capped ? result * math::softcap_slope(v, all<Real>(cap), all<Real>(1)) : result;
  };
  return RunWriter<T, decltype(value), kind == Gradient::pending>(run.out, target, value);
}

}  // namespace samedice::cpu::simd
