#include <hwy/contrib/math/math-inl.h>

#include <cmath>

#include "cpu/simd/exp.h"
#include "cpu/simd/fetcher.h"
#include "cpu/simd/transpose.h"
#include "cpu/softmax_kernels.h"

namespace samedice::cpu {
namespace simd {
namespace {

constexpr std::int64_t pair = 2 * lanes;
static_assert(pair <= real_slack);

SAMEDICE_INLINE float total(VF v) { return hn::GetLane(hn::SumOfLanes(df, v)); }

// Pads z to a whole vector with minus infinity, after the transform: a soft cap would bring the
// padding back to life.
template <class T, class Transform>
SAMEDICE_INLINE float load_with(const T* logits, std::int64_t count, float* z, const Prefetch& next,
                                Transform transform) {
  VF max[4] = {splat(-INFINITY), splat(-INFINITY), splat(-INFINITY), splat(-INFINITY)};
  Fetcher fetcher(next);
  std::int64_t i = 0;
  for (; i + 4 * lanes <= count; i += 4 * lanes) {
    fetcher.step<4 * lanes>();
#pragma GCC unroll 4
    for (int k = 0; k < 4; ++k) {
      const VF v = transform(load(logits + i + k * lanes));
      store(v, z + i + k * lanes);
      max[k] = hn::Max(max[k], v);
    }
  }
  for (; i < count; i += lanes) {
    const VF v = hn::IfThenElse(hn::FirstN(df, lesser(lanes, count - i)),
                                transform(load(logits + i, count - i)), splat(-INFINITY));
    store(v, z + i);
    max[0] = hn::Max(max[0], v);
  }
  return hn::GetLane(hn::MaxOfLanes(df, hn::Max(hn::Max(max[0], max[1]), hn::Max(max[2], max[3]))));
}

template <class T>
float load_logits(const void* data, std::int64_t count, const math::LogitTransform& transform,
                  float* z, const Prefetch& next) {
  const auto* logits = static_cast<const T*>(data);
  if (transform.cap != 0) {
    const VF cap = splat(static_cast<float>(transform.cap));
    const VF scale = splat(static_cast<float>(transform.scale / transform.cap));
    return load_with(logits, count, z, next, [=](VF x) SAMEDICE_INLINE_LAMBDA {
      return hn::IfThenElse(is_number(x), cap * hn::Tanh(df, x * scale), x);
    });
  }
  if (transform.scale == 1) {
    return load_with(logits, count, z, next, [](VF x) SAMEDICE_INLINE_LAMBDA { return x; });
  }
  const VF scale = splat(static_cast<float>(transform.scale));
  return load_with(logits, count, z, next, [=](VF x) SAMEDICE_INLINE_LAMBDA { return x * scale; });
}

enum class Extra { none, even_spread, any };

template <class T, Extra extra, Keep keep>
RunSums<float> sum_as(const SumRun<float>& run, const Prefetch& next) {
  const auto* const logits = static_cast<const T*>(run.logits);
  const float* const masses = run.options.mass;
  float* const kept = run.kept;
  const std::int64_t count = run.count;
  const VF shift = splat(run.shift);
  const VF zero = hn::Zero(df);
  RunSums<VF> sums{splat(-INFINITY), zero, zero, zero, zero};
  // `inside` zeroes the lanes past the end.
  const auto terms = [&](VF z, std::int64_t i, auto inside) SAMEDICE_INLINE_LAMBDA {
    const VF d = z - shift;
    RunSums<VF> one{z, exp_nonpositive(d), inside(d), zero, zero};
    if constexpr (keep != Keep::nothing) store(keep == Keep::exps ? one.exp : z, kept + i);
    if constexpr (extra == Extra::any) {
      one.mass = inside(masses != nullptr ? load(masses + i) : splat(1));
      one.spread = weighted(one.mass, d);
      one.entropy = one.exp * finite_exponent(d);
    }
    return one;
  };
  const auto plus = [](const RunSums<VF>& a, const RunSums<VF>& b) SAMEDICE_INLINE_LAMBDA {
    return RunSums<VF>{hn::Max(a.max, b.max), a.exp + b.exp, a.spread + b.spread, a.mass + b.mass,
                       a.entropy + b.entropy};
  };

  Fetcher fetcher(next);
  const auto all = [](VF v) SAMEDICE_INLINE_LAMBDA { return v; };
  std::int64_t i = 0;
  for (; i + pair <= count; i += pair) {
    fetcher.step_pair();
    const VF a = load(logits + i);
    const VF b = load(logits + i + lanes);
    sums = plus(sums, plus(terms(a, i, all), terms(b, i + lanes, all)));
  }
  for (; i < count; i += lanes) {
    const auto some = hn::FirstN(df, lesser(lanes, count - i));
    const VF z = hn::IfThenElse(some, load(logits + i, count - i), splat(-INFINITY));
    sums = plus(sums, terms(z, i, [some](VF v) SAMEDICE_INLINE_LAMBDA {
                  return hn::IfThenElseZero(some, v);
                }));
  }

  RunSums<float> result{hn::GetLane(hn::MaxOfLanes(df, sums.max)), total(sums.exp), 0, 0, 0};
  if (extra != Extra::none && run.options.spread) {
    result.spread = total(sums.spread);
    result.mass = extra == Extra::any ? total(sums.mass) : static_cast<float>(count);
  }
  if (extra == Extra::any && run.options.entropy) result.entropy = total(sums.entropy);
  return result;
}

template <class T, Extra extra>
SAMEDICE_INLINE RunSums<float> sum_with(const SumRun<float>& run, const Prefetch& next) {
  if constexpr (extra != Extra::any) {
    if (run.keep == Keep::logits) return sum_as<T, extra, Keep::logits>(run, next);
  }
  if (run.keep == Keep::exps) return sum_as<T, extra, Keep::exps>(run, next);
  return sum_as<T, extra, Keep::nothing>(run, next);
}

template <class T>
RunSums<float> sum(const SumRun<float>& run, const Prefetch& next) {
  if constexpr (std::is_same_v<T, float>) {
    if (run.options.entropy || run.options.mass != nullptr)
      return sum_with<T, Extra::any>(run, next);
  }
  if (run.options.spread) return sum_with<T, Extra::even_spread>(run, next);
  return sum_with<T, Extra::none>(run, next);
}

std::int64_t find(const float* z, std::int64_t count, float value) {
  for (std::int64_t i = 0; i < count; i += lanes) {
    const std::int64_t lane = hn::FindFirstTrue(df, load(z + i) == splat(value));
    if (lane >= 0) return i + lane < count ? i + lane : -1;
  }
  return -1;
}

// Stores value(i, near) for each vector; `near` is false where element `special` cannot be in it.
template <class T, class Value>
SAMEDICE_INLINE void write_run(const RunOut& run, std::int64_t special, Value value) {
  T* const out = static_cast<T*>(run.data);
  const std::int64_t count = run.count;
  const bool fetches = run.next.bytes != 0;
  Fetcher fetcher(run.next);
  const auto write_some = [&](std::int64_t i, std::int64_t end) SAMEDICE_INLINE_LAMBDA {
    for (; i < end; i += lanes) store(value(i, true), out + i, end - i);
  };
  std::int64_t i = 0;
  Store kind = Store::cached;
  // The ends of a run share cache lines with its neighbours, which short runs cannot make up for.
  if (run.stream && count >= 256) {
    kind = Store::streamed;
    i = static_cast<std::int64_t>(-reinterpret_cast<std::uintptr_t>(out) % 64 / sizeof(T));
    if (!aligned(out + count, 64)) prefetch(out + count, 0);
    write_some(0, i);
  }
  for (; i + pair <= count; i += pair) {
    if (fetches) fetcher.step_pair();
    if (HWY_UNLIKELY(static_cast<std::uint64_t>(special - i) < pair)) {
      store_two(value(i, true), value(i + lanes, true), out + i, kind);
    } else {
      store_two(value(i, false), value(i + lanes, false), out + i, kind);
    }
  }
  write_some(i, count);
}

template <class T>
void log_probs(const float* z, float max, float log_sum, const RunOut& out) {
  write_run<T>(out, -1, [=](std::int64_t i, bool) SAMEDICE_INLINE_LAMBDA {
    return (load(z + i) - splat(max)) - splat(log_sum);
  });
}

template <class T, bool exponentiated>
SAMEDICE_INLINE void gradient_as(const GradientRun<float> run, const RunOut& out) {
  const math::GradientFactors<VF> factors{splat(run.factors.prob), splat(run.factors.slope),
                                          splat(run.factors.spread), splat(run.factors.target)};
  const std::int64_t target = run.target >= 0 && run.target < out.count ? run.target : -1;
  write_run<T>(out, target, [=](std::int64_t i, bool near) SAMEDICE_INLINE_LAMBDA {
    VF taken = run.mass != nullptr ? factors.spread * load(run.mass + i) : factors.spread;
    if (near) {
      const auto here = hn::Iota(df, 0) == splat(static_cast<float>(target - i));
      taken += hn::IfThenElseZero(here, factors.target);
    }
    const VF v = load(run.values + i);
    if constexpr (exponentiated) return math::logit_gradient(v, factors.prob, taken);
    const VF d = v - splat(run.shift);
    const VF result = math::logit_gradient(
        exp_nonpositive(d), hn::MulAdd(factors.slope, finite_exponent(d), factors.prob), taken);
    return run.cap != 0 ? result * math::softcap_slope(v, splat(run.cap), splat(1)) : result;
  });
}

template <class T>
void gradient(const GradientRun<float>& run, const RunOut& out) {
  if (run.exponentiated) return gradient_as<T, true>(run, out);
  gradient_as<T, false>(run, out);
}

SAMEDICE_INLINE const SoftmaxKernels<float>& plain() {
  return kernels_for<SoftmaxKernels<float>, Isa::plain>();
}

template <class T>
void gather(const void* data, const Matrix& matrix, float* to, std::int64_t pitch) {
  if constexpr (sizeof(T) <= 4) {
    const auto* from = static_cast<const T*>(data);
    if (matrix.strides[1] == 1) return gather_straight(from, matrix, to, pitch);
    if (matrix.strides[0] == 1) return gather_transposed(from, matrix, to, pitch);
  }
  constexpr int type = static_cast<int>(dtype_of<T>());
  plain().gather[type](data, matrix, to, pitch);
}

template <class T>
void scatter(const float* from, std::int64_t pitch, void* data, const Matrix& matrix) {
  auto* to = static_cast<T*>(data);
  if (matrix.strides[1] == 1) return scatter_straight(from, pitch, to, matrix);
  if (matrix.strides[0] == 1) return scatter_transposed(from, pitch, to, matrix);
  constexpr int type = static_cast<int>(dtype_of<T>());
  plain().scatter[type](from, pitch, data, matrix);
}

// f64 is only ever gathered, as the probabilities that go with narrower logits.
template <class... T>
constexpr SoftmaxKernels<float> table_of{
    {load_logits<T>...}, {sum<T>...},      find,
    {log_probs<T>...},   {gradient<T>...}, {gather<T>..., gather<double>},
    {scatter<T>...}};

}  // namespace
}  // namespace simd

template <>
const SoftmaxKernels<float>& kernels_for<SoftmaxKernels<float>, simd::isa>() {
  return simd::table_of<float, Float16, BFloat16>;
}

}  // namespace samedice::cpu
