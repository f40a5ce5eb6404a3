#include "cpu/softmax_dropout.h"

#include <cstring>
#include <vector>

#include "cpu/parallel.h"
#include "math/convert.h"
#include "plan/dtypes.h"

namespace samedice::cpu {
namespace {

template <class Real>
void stage_mask(const ConstView& mask, std::int64_t at, std::int64_t stride, std::int64_t count,
                Real* out) {
  if (mask.dtype == DType::u8) {
    const auto* seen = static_cast<const std::uint8_t*>(mask.data) + at;
    for (std::int64_t k = 0; k < count; ++k) out[k] = seen[k * stride] != 0 ? 0 : -INFINITY;
    return;
  }
  plan::visit_floating(mask.dtype, [&]<class T>(T) {
    const T* added = static_cast<const T*>(mask.data) + at;
    for (std::int64_t k = 0; k < count; ++k)
      out[k] = math::narrow<Real>(math::widen(added[k * stride]));
  });
}

template <class Real>
void each_row(const plan::SoftmaxDropout& plan) {
  const auto& kernels = active_kernels<SoftmaxDropoutKernels>();
  const auto pass = (plan.backward ? kernels.backward : kernels.forward)[sizeof(Real) / 8];
  const DType mask_dtype = plan.mask ? plan.mask->dtype : DType::u8;
  const bool fits = mask_dtype == DType::u8 || (mask_dtype == DType::f64) == (sizeof(Real) == 8);
  const bool staged = plan.mask && (plan.mask_stride != 1 || !fits);
  const int threads = threads_for(plan.rows.count() * plan.keys, 1 << 13);
  std::vector<Real> staging(staged ? threads * plan.keys : 0);

  // An even share leaves each thread with the rows that its part of the matrix product made.
  parallel_for(plan.rows.count(), threads, Schedule::even, [&](int worker, auto begin, auto end) {
    for (std::int64_t r = begin; r < end; ++r) {
      const plan::Offsets<3> at = plan.rows.offsets(r);
      Real* const scores = static_cast<Real*>(plan.scores.data) + at[0];
      Real* const other = static_cast<Real*>(plan.other.data) + at[1];
      const std::int64_t count = math::visible_keys(r % plan.queries, plan.diagonal, plan.keys);
      AttentionRow row{scores,    other,         nullptr,    mask_dtype,     count,
                       plan.bits, r * plan.keys, plan.scale, plan.kept_scale};
      if (staged) {
        Real* const own = staging.data() + worker * plan.keys;
        stage_mask(*plan.mask, at[2], plan.mask_stride, count, own);
        row.mask = own;
        row.mask_dtype = dtype_of<Real>();
      } else if (plan.mask) {
        row.mask = plan::element(*plan.mask, at[2]);
      }
      RowSummary summary = plan.backward ? plan.summaries[r] : RowSummary{};
      pass(row, summary);
      if (!plan.backward && plan.summaries != nullptr) plan.summaries[r] = summary;
      std::fill(other + count, other + plan.keys, 0);
      if (plan.backward) std::fill(scores + count, scores + plan.keys, 0);
    }
  });
}

}  // namespace

void softmax_dropout(const plan::SoftmaxDropout& plan) {
  plan.scores.dtype == DType::f64 ? each_row<double>(plan) : each_row<float>(plan);
}

void fused_attention_mask(const plan::FusedAttentionMask& plan) {
  const math::FusedAttentionBlock& block = plan.block;
  const auto head_of = [&](std::int64_t row) {
    return math::HeadAndQuery{plan.first_head + plan.heads.offsets(row / block.queries)[0],
                              row % block.queries};
  };
  const std::int64_t words = std::ssize(plan.bits) / 4;
  parallel_for(words, threads_for(words, 256), Schedule::even, [&](int, auto begin, auto end) {
    for (std::int64_t w = begin; w < end; ++w) {
      const std::uint32_t word = block.mask_word(32 * w / block.keys, 32 * w % block.keys, head_of);
      std::memcpy(&plan.bits[4 * w], &word, sizeof word);
    }
  });
}

}  // namespace samedice::cpu
