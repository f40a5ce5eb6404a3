// The CUDA back end, as the operators see it. absent.cc stands in for it in a build without nvcc.
#pragma once

#include "plan/divergence.h"
#include "plan/dropout.h"
#include "plan/linear_cross_entropy.h"
#include "plan/multinomial.h"
#include "plan/philox.h"
#include "plan/random.h"
#include "plan/randperm.h"
#include "plan/softmax.h"
#include "plan/softmax_dropout.h"
#include "plan/variates.h"
#include "samedice/cuda.h"

namespace samedice::cuda {

// Each throws an Error of kind `device` if the GPU cannot be used.
void copy(const ConstView& input, const View& out, const Cuda& where);
// `value` is one element of the view's type, in host memory.
void fill(const void* value, const View& out, const Cuda& where);
void philox(const plan::Philox& plan, const Cuda& where);
void random(const plan::Random& plan, const Cuda& where);
void multinomial(const plan::Multinomial& plan, const Cuda& where);
void randperm(const plan::Randperm& plan, const Cuda& where);
void variates(const plan::Variates& plan, const Cuda& where);
// Adds to one number in device memory.
void add_to_offset(std::uint64_t* offset, std::uint64_t increment, const Cuda& where);
void dropout(const plan::Dropout& plan, const Cuda& where);
void softmax_dropout(const plan::SoftmaxDropout& plan, const Cuda& where);
void fused_attention_mask(const plan::FusedAttentionMask& plan, const Cuda& where);

// Where a mean's divisors come from when the plan does not have them.
struct Mean {
  bool of_these_targets = false;
  const TargetTotals* device_totals = nullptr;
};
void cross_entropy(const plan::CrossEntropy& plan, const Mean& mean, const Cuda& where);
void cross_entropy_totals(const plan::Softmax& plan, TargetTotals* totals, const Cuda& where);
void token_stats(const plan::TokenStats& plan, const Cuda& where);
void divergence(const plan::Divergence& plan, const Cuda& where);

// Shows `visit` the logits of every row, and writes the gradients. `layout` is that of
// where.workspace.
struct LinearWorkspace;
void walk_linear(const plan::Linear& plan, const plan::ChunkVisitor& visit,
                 const LinearWorkspace& layout, const Cuda& where);

}  // namespace samedice::cuda
