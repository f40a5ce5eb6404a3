#include "cpu/softmax_dropout.h"

#include <cmath>

#include "math/convert.h"
#include "plan/dtypes.h"

namespace samedice::cpu {
namespace {

template <class Real>
Real logit(const AttentionRow& row, std::int64_t k) {
  const Real z = static_cast<const Real*>(row.scores)[k] * static_cast<Real>(row.scale);
  if (row.mask == nullptr) return z;
  if (row.mask_dtype == DType::u8) {
    return static_cast<const std::uint8_t*>(row.mask)[k] != 0 ? z : z - Real{INFINITY};
  }
  return plan::visit_floating(row.mask_dtype, [&]<class T>(T) {
    return z + static_cast<Real>(math::widen(static_cast<const T*>(row.mask)[k]));
  });
}

template <class Real>
Real dropped(const AttentionRow& row, std::int64_t k, Real value) {
  const std::int64_t bit = row.first_bit + k;
  const bool kept = row.bits == nullptr || (row.bits[bit / 8] >> bit % 8 & 1) != 0;
  return kept ? value * static_cast<Real>(row.kept_scale) : 0;
}

template <class Real>
void forward(const AttentionRow& row, RowSummary& summary) {
  Real* const out = static_cast<Real*>(row.other);
  Real max = -INFINITY;
  for (std::int64_t k = 0; k < row.count; ++k) max = std::fmax(max, out[k] = logit<Real>(row, k));
  summary.max = max;
  for (std::int64_t k = 0; k < row.count; ++k) {
    summary.sum_exp += out[k] = std::exp(out[k] - math::shift_for(max));
  }
  const auto factor = static_cast<Real>(math::to_probability(summary.sum_exp));
  for (std::int64_t k = 0; k < row.count; ++k) out[k] = dropped(row, k, out[k]) * factor;
}

template <class Real>
void backward(const AttentionRow& row, RowSummary& summary) {
  Real* const weights = static_cast<Real*>(row.scores);
  Real* const grad = static_cast<Real*>(row.other);
  const auto shift = static_cast<Real>(math::shift_for(summary.max));
  const auto factor = static_cast<Real>(math::to_probability(summary.sum_exp));
  double mean = 0;
  for (std::int64_t k = 0; k < row.count; ++k) {
    weights[k] = std::exp(logit<Real>(row, k) - shift) * factor;
    mean += weights[k] * (grad[k] = dropped(row, k, grad[k]));
  }
  for (std::int64_t k = 0; k < row.count; ++k) {
    grad[k] = math::score_gradient(weights[k], grad[k], static_cast<Real>(mean),
                                   static_cast<Real>(row.scale));
    weights[k] = dropped(row, k, weights[k]);
  }
}

}  // namespace

template <>
const SoftmaxDropoutKernels& kernels_for<SoftmaxDropoutKernels, Isa::plain>() {
  static constexpr SoftmaxDropoutKernels table{{forward<float>, forward<double>},
                                               {backward<float>, backward<double>}};
  return table;
}

}  // namespace samedice::cpu
