#pragma once

#include <cstdint>

#include "cpu/dispatch.h"
#include "plan/softmax_dropout.h"

namespace samedice::cpu {

// The keys that one query sees. Real is the type of `scores` and `other`.
struct AttentionRow {
  void* scores;
  void* other;
  const void* mask;  // contiguous, or null
  DType mask_dtype;  // u8 or Real; beside f32 also a 16-bit type
  std::int64_t count;
  const std::uint8_t* bits;  // with slack; null if all are kept
  std::int64_t first_bit;
  double scale, kept_scale;
};

struct SoftmaxDropoutKernels {
  // For f32, then for f64. Forward sets `max` and `sum_exp`, and backward reads them.
  using Pass = void (*)(const AttentionRow& row, RowSummary& summary);
  Pass forward[2], backward[2];
};
SAMEDICE_DECLARE_KERNELS(SoftmaxDropoutKernels);

void softmax_dropout(const plan::SoftmaxDropout& plan);
void fused_attention_mask(const plan::FusedAttentionMask& plan);

}  // namespace samedice::cpu
