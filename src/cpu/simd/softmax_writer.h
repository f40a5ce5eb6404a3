// Writes a run's gradient or log-probabilities in steps, so that other work can go between them.
#pragma once

#include "cpu/simd/exp.h"
#include "cpu/simd/logit_transform.h"
#include "cpu/softmax_kernels.h"

namespace samedice::cpu::simd {

// Stores value(i, near) for each vector; `near` is false where element `special` cannot be in it.
// A value that has `several` makes a step's vectors together. `numbers` promises no NaN.
template <class T, class Value, bool numbers = false>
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
      if constexpr (requires(const Value& value) { value.several(v, 0, true); }) {
        value_.several(v, at_, near);
      } else {
        SAMEDICE_UNROLL for (int k = 0; k < 2 * pairs; ++k) v[k] = value_(at_ + k * width, near);
      }
    };
    HWY_UNLIKELY(static_cast<std::uint64_t>(special_ - at_) < pairs * pair) ? compute(true)
                                                                            : compute(false);
    const auto write = [&](Store kind) SAMEDICE_INLINE_LAMBDA {
      SAMEDICE_UNROLL for (int k = 0; k < 2 * pairs; k += 2) {
        if constexpr (numbers) {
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

template <class T, class Real>
SAMEDICE_INLINE auto log_prob_writer(const LogProbRun<Real>& run) {
  const auto value =
      [z = run.z, max = all<Real>(run.max), log_sum = all<Real>(run.log_sum)](std::int64_t i, bool)
          SAMEDICE_INLINE_LAMBDA { return (load(z + i) - max) - log_sum; };
  return RunWriter<T, decltype(value)>(run.out, -1, value);
}

// A run's factors, in every lane.
template <class Real>
struct RunFactors : math::GradientFactors<Reals<Real>> {
  using V = Reals<Real>;

  // Adding 0 turns a spread of -0 into +0, so that every way gives zeros the same sign.
  SAMEDICE_INLINE RunFactors(const GradientRun<Real>& run, const Real* masses)
      : math::GradientFactors<V>{all<Real>(run.factors.prob), all<Real>(run.factors.slope),
                                 all<Real>(run.factors.spread + 0), all<Real>(run.factors.target)},
        mass(masses),
        place(run.target >= 0 && run.target < run.out.count ? run.target : -1),
        bare(opaque(run.factors.spread == 0)) {}

  // What math::logit_gradient takes off the vector at i.
  SAMEDICE_INLINE V taken(std::int64_t i, bool near) const {
    const V share = mass != nullptr ? this->spread * load(mass + i) : this->spread;
    if (!near) return share;
    const auto here = hn::Iota(tag<Real>, 0) == all<Real>(static_cast<Real>(place - i));
    return share + hn::IfThenElseZero(here, this->target);
  }

  const Real* mass;
  std::int64_t place;  // of the target, or -1
  bool bare;           // no spread, which saves a subtraction
};

enum class Gradient { pending, from_exps, from_logits };

template <class T, Gradient kind, class Real>
SAMEDICE_INLINE auto gradient_writer(const GradientRun<Real>& run) {
  using V = Reals<Real>;
  const RunFactors<Real> factors(run, kind == Gradient::pending ? nullptr : run.mass);
  const Real* const values = run.values;
  const Real shift = run.shift;
  const Real cap = run.cap;
  const bool capped = opaque(cap != 0);
  const auto value = [=](std::int64_t i, bool near) SAMEDICE_INLINE_LAMBDA {
    const V v = load(values + i);
    if (kind == Gradient::pending && !near && factors.bare)
      return math::logit_gradient(v, factors.prob, hn::Zero(tag<Real>));
    const V taken = factors.taken(i, near);
    if constexpr (kind != Gradient::from_logits)
      return math::logit_gradient(v, factors.prob, taken);
    V e[] = {v - all<Real>(shift)};
    const V factor = hn::MulAdd(factors.slope, finite_exponent(e[0]), factors.prob);
    exp_nonpositive(e);
    const V result = math::logit_gradient(e[0], factor, taken);
    return capped ? result * math::softcap_slope(v, all<Real>(cap), all<Real>(1)) : result;
  };
  return RunWriter<T, decltype(value), kind == Gradient::pending>(run.out, factors.place, value);
}

// A RunWriter's value: the gradient from the logits in their tensor, which has no slack.
template <class T, bool with_masses, class Real = RealFor<T>>
class KnownGradient {
  using V = Reals<Real>;
  static constexpr std::int64_t width = lanes_of<Real>;

 public:
  SAMEDICE_INLINE KnownGradient(const void* logits, const math::LogitTransform& transform,
                                const GradientRun<Real>& run)
      : factors_(run, with_masses ? run.mass : nullptr),
        shift_(all<Real>(run.shift)),
        transform_(transform),
        logits_(static_cast<const T*>(logits)),
        count_(run.out.count) {}

  SAMEDICE_INLINE V operator()(std::int64_t i, bool near) const {
    V v[] = {load(logits_ + i, count_ - i)};
    convert(v, i, near);
    return v[0];
  }

  template <int n>
  SAMEDICE_INLINE void several(V (&v)[n], std::int64_t i, bool near) const {
    constexpr std::int64_t bytes = n * width * sizeof(T);
    SAMEDICE_UNROLL for (int k = 0; k < bytes; k += 64) prefetch(logits_ + i, fetch_distance + k);
    SAMEDICE_UNROLL for (int k = 0; k < n; k += 2) load_two(logits_ + i + k * width, v + k);
    convert(v, i, near);
  }

 private:
  template <int n>
  SAMEDICE_INLINE void convert(V (&v)[n], std::int64_t i, bool near) const {
    transform_.template apply<false>(v);
    SAMEDICE_UNROLL for (int k = 0; k < n; ++k) v[k] -= shift_;
    exp_nonpositive(v);
    if (!near && factors_.bare) {
      SAMEDICE_UNROLL for (int k = 0; k < n; ++k) {
        v[k] = math::logit_gradient(v[k], factors_.prob, hn::Zero(tag<Real>));
      }
      return;
    }
    SAMEDICE_UNROLL for (int k = 0; k < n; ++k) {
      v[k] = math::logit_gradient(v[k], factors_.prob, factors_.taken(i + k * width, near));
    }
  }

  RunFactors<Real> factors_;
  V shift_;
  Transform<Real> transform_;
  const T* logits_;
  std::int64_t count_;
};

}  // namespace samedice::cpu::simd
