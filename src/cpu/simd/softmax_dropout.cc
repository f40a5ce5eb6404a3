// A row comes from memory once. The later loops find it in the first-level cache.
#include "cpu/softmax_dropout.h"

#include "cpu/simd/exp.h"

namespace samedice::cpu {
namespace simd {
namespace {

constexpr int unrolled = 4;

// Calls visit(first, count, vectors) for groups of whole vectors, and then for single ones.
template <class Real, class Visit>
SAMEDICE_INLINE void each_group(std::int64_t count, Visit visit) {
  constexpr std::int64_t step = lanes_of<Real>;
  std::int64_t k = 0;
  for (; k + unrolled * step <= count; k += unrolled * step) {
    visit(k, step, std::integral_constant<int, unrolled>());
  }
  for (; k < count; k += step) visit(k, count - k, std::integral_constant<int, 1>());
}

// Calls visit(first, count, place in its group) for each vector.
template <class Real, class Visit>
SAMEDICE_INLINE void each_vector(std::int64_t count, Visit visit) {
  each_group<Real>(count, [&](std::int64_t k, std::int64_t some, auto n) SAMEDICE_INLINE_LAMBDA {
    SAMEDICE_UNROLL for (int j = 0; j < decltype(n)::value; ++j) {
      visit(k + j * lanes_of<Real>, some, j);
    }
  });
}

// Lanes past the row's end become minus infinity.
template <class Real>
SAMEDICE_INLINE Reals<Real> ended(Reals<Real> v, std::int64_t count) {
  if (count >= lanes_of<Real>) return v;
  return hn::IfThenElse(hn::FirstN(tag<Real>, count), v, all<Real>(-INFINITY));
}

template <class Real, class Mask>
SAMEDICE_INLINE Reals<Real> masked(Reals<Real> z, const Mask* mask, std::int64_t count) {
  if constexpr (sizeof(Mask) == 1) {
    const hn::Rebind<std::uint8_t, hn::ScalableTag<Real>> bytes;
    const hn::Rebind<std::int32_t, hn::ScalableTag<Real>> words;
    const auto seen =
        count >= lanes_of<Real> ? hn::LoadU(bytes, mask) : load_some(bytes, mask, count);
    Reals<Real> number;
    if constexpr (sizeof(Real) == 4) {
      number = hn::ConvertTo(df, hn::PromoteTo(words, seen));
    } else {
      number = hn::PromoteTo(tag<double>, hn::PromoteTo(words, seen));
    }
    return z + hn::IfThenElseZero(number == all<Real>(0), all<Real>(-INFINITY));
  } else {
    return z + load(mask, count);
  }
}

// Writes the scaled and masked scores, and returns the largest.
template <class Real, class Mask>
Real logits_with(const AttentionRow& row, Real* out) {
  const auto* scores = static_cast<const Real*>(row.scores);
  const auto scale = all<Real>(static_cast<Real>(row.scale));
  const auto* mask = static_cast<const Mask*>(row.mask);
  const auto least = all<Real>(-INFINITY);
  Reals<Real> max[unrolled] = {least, least, least, least};
  each_vector<Real>(row.count, [&](auto k, auto count, int j) SAMEDICE_INLINE_LAMBDA {
    prefetch(scores + k, fetch_distance / 2);
    Reals<Real> z = load(scores + k, count) * scale;
    if constexpr (!std::is_void_v<Mask>) z = masked<Real>(z, mask + k, count);
    store(z, out + k, count);
    max[j] = hn::Max(max[j], ended<Real>(z, count));
  });
  const auto both = hn::Max(hn::Max(max[0], max[1]), hn::Max(max[2], max[3]));
  return hn::GetLane(hn::MaxOfLanes(tag<Real>, both));
}

template <class Real>
SAMEDICE_INLINE Real logits(const AttentionRow& row, Real* out) {
  if (row.mask == nullptr) return logits_with<Real, void>(row, out);
  if (row.mask_dtype == DType::u8) return logits_with<Real, std::uint8_t>(row, out);
  if constexpr (sizeof(Real) == 4) {
    if (row.mask_dtype == DType::bf16) return logits_with<Real, BFloat16>(row, out);
    if (row.mask_dtype == DType::f16) return logits_with<Real, Float16>(row, out);
  }
  return logits_with<Real, Real>(row, out);
}

// Calls visit(first, count, place in its group, exponential) for each vector of logits.
template <class Real, class Visit>
SAMEDICE_INLINE void each_exponential(const Real* z, std::int64_t length, double max, Visit visit) {
  const auto shift = all<Real>(static_cast<Real>(math::shift_for(max)));
  each_group<Real>(length, [&](std::int64_t k, std::int64_t count, auto n) SAMEDICE_INLINE_LAMBDA {
    constexpr int size = decltype(n)::value;
    Reals<Real> e[size];
    SAMEDICE_UNROLL for (int j = 0; j < size; ++j) {
      e[j] = ended<Real>(load(z + k + j * lanes_of<Real>, count) - shift, count);
    }
    exp_nonpositive(e);
    SAMEDICE_UNROLL for (int j = 0; j < size; ++j) visit(k + j * lanes_of<Real>, count, j, e[j]);
  });
}

struct Decisions {
  const std::uint8_t* bits;
  std::uint64_t first;

  template <class V>
  SAMEDICE_INLINE V kept(V v, std::int64_t k) const {
    if (bits == nullptr) return v;
    std::uint64_t word = 0;
    std::memcpy(&word, bits + (first + k) / 8, sizeof word);
    word >>= (first + k) % 8;
    const auto* bytes = reinterpret_cast<const std::uint8_t*>(&word);
    return hn::IfThenElseZero(hn::LoadMaskBits(hn::DFromV<V>(), bytes), v);
  }
};

template <class V>
SAMEDICE_INLINE double sum_of(const V (&parts)[unrolled]) {
  return total((parts[0] + parts[1]) + (parts[2] + parts[3]));
}

template <class Real>
void forward(const AttentionRow& row, RowSummary& summary) {
  Real* const out = static_cast<Real*>(row.other);
  const Decisions decisions{row.bits, static_cast<std::uint64_t>(row.first_bit)};
  summary.max = logits(row, out);
  const auto zero = all<Real>(0);
  Reals<Real> sums[unrolled] = {zero, zero, zero, zero};
  each_exponential(out, row.count, summary.max,
                   [&](auto k, auto count, int j, auto e) SAMEDICE_INLINE_LAMBDA {
                     sums[j] += e;
                     store(decisions.kept(e, k), out + k, count);
                   });
  summary.sum_exp = sum_of(sums);
  const auto factor =
      all<Real>(static_cast<Real>(row.kept_scale * math::to_probability(summary.sum_exp)));
  each_vector<Real>(row.count, [&](auto k, auto count, int) SAMEDICE_INLINE_LAMBDA {
    store(load(out + k, count) * factor, out + k, count);
  });
}

template <class Real>
void backward(const AttentionRow& row, RowSummary& summary) {
  Real* const weights = static_cast<Real*>(row.scores);
  Real* const grad = static_cast<Real*>(row.other);
  const Decisions decisions{row.bits, static_cast<std::uint64_t>(row.first_bit)};
  const auto factor = all<Real>(static_cast<Real>(math::to_probability(summary.sum_exp)));
  const auto kept_scale = all<Real>(static_cast<Real>(row.kept_scale));
  logits(row, weights);
  const auto zero = all<Real>(0);
  Reals<Real> sums[unrolled] = {zero, zero, zero, zero};
  each_exponential(weights, row.count, summary.max,
                   [&](auto k, auto count, int j, auto e) SAMEDICE_INLINE_LAMBDA {
                     prefetch(grad + k, fetch_distance / 2);
                     const auto kept = decisions.kept(load(grad + k, count) * kept_scale, k);
                     sums[j] = hn::MulAdd(e * factor, kept, sums[j]);
                     store(e * factor, weights + k, count);
                     store(kept, grad + k, count);
                   });
  const auto mean = all<Real>(static_cast<Real>(sum_of(sums)));
  const auto scale = all<Real>(static_cast<Real>(row.scale));
  each_vector<Real>(row.count, [&](auto k, auto count, int) SAMEDICE_INLINE_LAMBDA {
    const auto probability = load(weights + k, count);
    store(math::score_gradient(probability, load(grad + k, count), mean, scale), grad + k, count);
    store(decisions.kept(probability * kept_scale, k), weights + k, count);
  });
}

}  // namespace
}  // namespace simd

template <>
const SoftmaxDropoutKernels& kernels_for<SoftmaxDropoutKernels, simd::isa>() {
  static constexpr SoftmaxDropoutKernels table{{simd::forward<float>, simd::forward<double>},
                                               {simd::backward<float>, simd::backward<double>}};
  return table;
}

}  // namespace samedice::cpu
