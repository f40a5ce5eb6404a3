#include "cpu/simd/exp.h"
#include "cpu/simd/logit_transform.h"
#include "cpu/simd/softmax_writer.h"
#include "cpu/softmax_kernels.h"

namespace samedice::cpu {
namespace simd {
namespace {

// Finds a run's largest element in steps of four vectors. It is the first to read the logits.
template <class T>
class MaxFinder {
  using Real = RealFor<T>;
  using V = Reals<Real>;
  static constexpr std::int64_t width = lanes_of<Real>;
  static constexpr std::int64_t step_bytes = 4 * width * sizeof(T);
  static constexpr hn::RebindToSigned<D16> d_signed{};

 public:
  SAMEDICE_INLINE MaxFinder(const void* logits, std::int64_t count,
                            std::int64_t ahead = fetch_distance)
      : at_(static_cast<const T*>(logits)), left_(count), ahead_(ahead) {}

  SAMEDICE_INLINE bool done() const { return left_ < 4 * width; }

  SAMEDICE_INLINE void step() {
    SAMEDICE_UNROLL for (int k = 0; k < step_bytes; k += 64) prefetch(at_, ahead_ + k);
    if constexpr (sizeof(T) == 2) {
      // Without widening: the largest number has the largest bits as a signed integer or, if all
      // are negative, the least as an unsigned one.
      const V16 a = hn::LoadU(d16, reinterpret_cast<const std::uint16_t*>(at_));
      const V16 b = hn::LoadU(d16, reinterpret_cast<const std::uint16_t*>(at_) + 2 * width);
      most_ = hn::Max(most_, hn::Max(hn::BitCast(d_signed, a), hn::BitCast(d_signed, b)));
      least_ = hn::Min(least_, hn::Min(a, b));
    } else {
      max_ = hn::Max(max_, hn::Max(hn::Max(load(at_), load(at_ + width)),
                                   hn::Max(load(at_ + 2 * width), load(at_ + 3 * width))));
    }
    at_ += 4 * width;
    left_ -= 4 * width;
  }

  // In every lane.
  SAMEDICE_INLINE V finish() {
    while (!done()) step();
    if constexpr (sizeof(T) == 2) {
      const auto negative = hn::RebindMask(d16, most_ < hn::Zero(d_signed));
      const V16 bits = hn::IfThenElse(negative, least_, hn::BitCast(d16, most_));
      max_ = hn::Max(widen<T>(hn::LowerHalf(d_half, bits)), widen<T>(hn::UpperHalf(d_half, bits)));
    }
    for (std::int64_t i = 0; i < left_; i += width) {
      prefetch(at_ + i, ahead_);
      const auto inside = hn::FirstN(tag<Real>, lesser(width, left_ - i));
      max_ = hn::IfThenElse(inside, hn::Max(max_, load(at_ + i, left_ - i)), max_);
    }
    return hn::MaxOfLanes(tag<Real>, max_);
  }

 private:
  const T* at_;
  std::int64_t left_;
  std::int64_t ahead_;  // how far to prefetch, in bytes
  V max_ = all<Real>(-INFINITY);
  V16 least_ = hn::Set(d16, std::is_same_v<T, Float16> ? 0xFC00 : 0xFF80);  // minus infinity
  hn::Vec<hn::RebindToSigned<D16>> most_ = hn::BitCast(d_signed, least_);
};

// Where the first element equal to `value` is, or 0.
template <class T, class V>
std::int64_t find(const T* logits, std::int64_t count, V value) {
  for (std::int64_t i = 0; i < count; i += lanes_of<RealFor<T>>) {
    const std::int64_t lane =
        hn::FindFirstTrue(hn::DFromV<V>(), load(logits + i, count - i) == value);
    if (lane >= 0) return i + lane < count ? i + lane : 0;
  }
  return 0;
}

// One loop does three things, so that reading, arithmetic and writing overlap: it looks for the
// next run's maximum, sums this run, and writes what is pending. `general` adds masses,
// entropy and the soft cap, and drops the writing; other options are branches that cost nothing.
template <class T, bool general>
void sum_as(Run<RealFor<T>>* runs, std::int64_t run_count, const SumOptions options, Keep to_keep) {
  using Real = RealFor<T>;
  using V = Reals<Real>;
  constexpr std::int64_t width = lanes_of<Real>;

  const Transform<Real> transform(options.transform);
  const V zero = hn::Zero(tag<Real>);

  V largest = MaxFinder<T>(runs[0].logits, runs[0].count).finish();
  for (std::int64_t index = 0; index < run_count; ++index) {
    Run<Real>& run = runs[index];
    const auto* const logits = static_cast<const T*>(run.logits);
    const Real* const masses = run.mass;
    Real* const kept = run.kept;
    const std::int64_t count = run.count;

    const bool has_target = run.target >= 0 && run.target < count;
    V ends[] = {largest, has_target ? load(logits + run.target, 1) : zero};
    transform.template apply<general>(ends);
    const Real own = hn::GetLane(ends[0]);
    const Real earlier = run.continues ? runs[index - 1].max : run.max;
    run.max = earlier > own ? earlier : own;
    run.target_logit = hn::GetLane(ends[1]);
    const bool beaten = run.continues && runs[index - 1].largest >= hn::GetLane(largest);
    run.largest = beaten ? runs[index - 1].largest : hn::GetLane(largest);
    run.argmax = options.argmax && !beaten ? find(logits, count, largest) : -1;
    const V shift = all<Real>(math::shift_for(run.max));

    V sum_exp = zero, spread_sum = zero, spread_mass = zero, entropy_sum = zero;
    // `inside` replaces the lanes past the end. That follows the transform, since a soft cap would
    // bring minus infinity back to life.
    const auto add = [&]<int n>(V(&z)[n], std::int64_t i, Keep keep,
                                auto inside) SAMEDICE_INLINE_LAMBDA {
      transform.template apply<general>(z);
      if (keep == Keep::logits) {
        SAMEDICE_UNROLL for (int k = 0; k < n; ++k) store(z[k], kept + i + k * width);
      }
      V d[n], e[n];
      SAMEDICE_UNROLL for (int k = 0; k < n; ++k) {
        d[k] = inside(z[k] - shift, zero);
        e[k] = inside(z[k] - shift, all<Real>(-INFINITY));
      }
      if (general && masses != nullptr) {
        V mass[n], terms[n];
        SAMEDICE_UNROLL for (int k = 0; k < n; ++k) {
          mass[k] = inside(load(masses + i + k * width), zero);
          terms[k] = weighted(mass[k], d[k]);
        }
        spread_mass += sum_of(mass);
        spread_sum += sum_of(terms);
      } else if (options.spread) {
        spread_sum += sum_of(d);
      }
      exp_nonpositive(e);
      sum_exp += sum_of(e);
      if (keep == Keep::exps) {
        SAMEDICE_UNROLL for (int k = 0; k < n; ++k) store(e[k], kept + i + k * width);
      }
      if (general && options.entropy) {
        SAMEDICE_UNROLL for (int k = 0; k < n; ++k) e[k] *= finite_exponent(d[k]);
        entropy_sum += sum_of(e);
      }
    };

    // The last run looks at itself again, only to fetch for the next call.
    MaxFinder<T> finder = index + 1 < run_count
                              ? MaxFinder<T>(runs[index + 1].logits, runs[index + 1].count)
                              : MaxFinder<T>(logits, count, count * sizeof(T) + fetch_distance);
    std::int64_t i = 0;
    const auto step = [&](Keep keep) SAMEDICE_INLINE_LAMBDA {
      if (HWY_LIKELY(!finder.done())) finder.step();
      V z[4];
      load_two(logits + i, z);
      load_two(logits + i + 2 * width, z + 2);
      add(z, i, keep, [](V v, V) SAMEDICE_INLINE_LAMBDA { return v; });
      i += 4 * width;
    };
    const auto step_behind = [&](auto&& writer, Keep keep) SAMEDICE_INLINE_LAMBDA {
      while (writer.template can_step<2>()) {
        writer.template step<2>();
        step(keep);
      }
      writer.finish();
    };
    if (!general && run.pending != nullptr) {
      step_behind(gradient_writer<T, Gradient::pending>(*run.pending), Keep::exps);
    } else if (!general && run.pending_log_probs != nullptr) {
      step_behind(log_prob_writer<T>(*run.pending_log_probs), Keep::logits);
    }
    while (i + 4 * width <= count) step(to_keep);
    largest = finder.finish();
    for (; i < count; i += width) {
      const auto some = hn::FirstN(tag<Real>, lesser(width, count - i));
      V z[] = {load(logits + i, count - i)};
      add(z, i, to_keep,
          [some](V v, V other) SAMEDICE_INLINE_LAMBDA { return hn::IfThenElse(some, v, other); });
    }

    run.sum_exp = total(sum_exp);
    run.spread_sum = options.spread ? total(spread_sum) : 0;
    run.spread_mass = general && masses != nullptr ? total(spread_mass) : static_cast<Real>(count);
    run.entropy_sum = general && options.entropy ? total(entropy_sum) : 0;
  }
}

template <class T>
void sum(Run<RealFor<T>>* runs, std::int64_t count, const SumOptions& options, Keep keep) {
  if (count == 0) return;
  const bool general = options.entropy || options.transform.cap != 0 || runs[0].mass != nullptr;
  (general ? sum_as<T, true> : sum_as<T, false>)(runs, count, options, keep);
}

template <class T>
void log_probs(const LogProbRun<RealFor<T>>& run) {
  log_prob_writer<T>(run).finish();
}

template <class T>
void gradient(const GradientRun<RealFor<T>>& run) {
  if (run.exponentiated) return gradient_writer<T, Gradient::from_exps>(run).finish();
  gradient_writer<T, Gradient::from_logits>(run).finish();
}

template <class T, bool general>
void known_gradient_as(const void* logits, const math::LogitTransform& transform,
                       const GradientRun<RealFor<T>>& run) {
  RunWriter<T, KnownGradient<T, general>, !general> writer(run.out, run.target,
                                                           {logits, transform, run});
  while (writer.template can_step<2>()) writer.template step<2>();
  writer.finish();
}

template <class T>
void known_gradient(const void* logits, const math::LogitTransform& transform,
                    const GradientRun<RealFor<T>>& run) {
  // A NaN among the logits is in their sum, and so in the factors.
  const bool finite =
      __builtin_isfinite(run.factors.prob + run.factors.spread + run.factors.target);
  const bool general = !finite || run.mass != nullptr;
  (general ? known_gradient_as<T, true> : known_gradient_as<T, false>)(logits, transform, run);
}

template <class Real, class... T>
constexpr SoftmaxKernels<Real> table_of = [] {
  SoftmaxKernels<Real> table{};
  ((table.sum[static_cast<int>(dtype_of<T>())] = sum<T>), ...);
  ((table.log_probs[static_cast<int>(dtype_of<T>())] = log_probs<T>), ...);
  ((table.gradient[static_cast<int>(dtype_of<T>())] = gradient<T>), ...);
  ((table.known_gradient[static_cast<int>(dtype_of<T>())] = known_gradient<T>), ...);
  return table;
}();

}  // namespace
}  // namespace simd

template <>
const SoftmaxKernels<float>& kernels_for<SoftmaxKernels<float>, simd::isa>() {
  return simd::table_of<float, float, Float16, BFloat16>;
}

template <>
const SoftmaxKernels<double>& kernels_for<SoftmaxKernels<double>, simd::isa>() {
  return simd::table_of<double, double>;
}

}  // namespace samedice::cpu
