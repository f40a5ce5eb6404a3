// A linear layer fused with the loss or with token statistics, so that only a chunk of the logits
// exists at a time. Each function is the one of cross_entropy.h or token_stats.h with the logits
// described instead of stored. docs/cpp.md has an example.
//
// With options.cuda they follow the rules of cuda.h, given a workspace of the size below.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>

#include "samedice/cross_entropy.h"
#include "samedice/export.h"
#include "samedice/row_summary.h"
#include "samedice/token_stats.h"
#include "samedice/view.h"

namespace samedice {

// c = op(a) * op(b), or c += that, in the terms of a row-major BLAS gemm. op(a) is m x k and op(b)
// is k x n. All three sizes are at least 1.
struct MatrixProduct {
  // Of a and b: f32 or f64, and on a GPU also f16 or bf16. c and the sums are f64 for f64, and
  // otherwise f32.
  DType dtype;
  bool transpose_a, transpose_b;
  std::int64_t m, n, k;
  const void* a;
  std::int64_t lda;
  const void* b;
  std::int64_t ldb;
  void* c;
  std::int64_t ldc;
  bool accumulate;  // if false, c holds garbage and must not be read
  // If set, the matrices are on that GPU, which is the current one, and the product is to be
  // queued on that stream.
  std::optional<Cuda> cuda{};
};

// Called on the caller's thread. It may throw; the outputs are then unspecified.
// samedice/cblas_multiply.h has one for the CPU, and samedice/cublas_multiply.h one for a GPU.
using MatrixMultiply = std::function<void(const MatrixProduct&)>;

// The logits input * weight^T + bias, with the classes last. The tensors have any floating types
// and strides. Products and sums are taken in f32, or in f64 if one of the three is f64. On a GPU,
// an input and a weight of one 16-bit type are multiplied in that type, and the logits' gradient is
// rounded to it.
struct LinearLogits {
  ConstView input;                  // [..., width]
  ConstView weight;                 // [classes, width]
  std::optional<ConstView> bias{};  // [classes]
  MatrixMultiply multiply{};
  // Position t on the input's last axis but one predicts target t + shift. The target keeps its
  // full length on that axis; all else that is per row is shorter by `shift`.
  std::int64_t shift = 0;
  // Bytes for a chunk of rows, with their logits. A chunk has at least one row.
  std::int64_t memory_budget = std::int64_t{128} << 20;
};

// Any floating types, shaped like the tensors of LinearLogits. Only what is present is computed;
// it is overwritten, not added to. No output shares memory with another argument.
struct LinearGradients {
  std::optional<View> input{};
  std::optional<View> weight{};
  std::optional<View> bias{};
};

struct LinearCrossEntropyOutputs {
  // Any floating type. Per row for Reduction::none, otherwise one element.
  std::optional<View> loss{};
  std::optional<View> z_loss{};
  LinearGradients grad{};  // of the loss, or of the sum of the rows' losses for none
};

// Enough for any call below with these logits, this target, and some or all of these gradients.
// Only their layouts matter, and the data may be null.
SAMEDICE_API std::int64_t cuda_workspace_bytes(const LinearLogits& logits, const ConstView& target,
                                               const LinearGradients& grad = {});

// The loss and its gradients, in three matrix products. The input of an ignored row is not read.
SAMEDICE_API CrossEntropyResult linear_cross_entropy(const LinearLogits& logits,
                                                     const ConstView& target,
                                                     const LinearCrossEntropyOutputs& outputs = {},
                                                     const CrossEntropyOptions& options = {});

// The gradients for any upstream gradient; the logits are computed again. For a slice of the
// vocabulary, pass the rows' merged `summaries`, and add up grad.input over the slices afterwards.
// Returns the number of bad targets.
SAMEDICE_API std::int64_t linear_cross_entropy_backward(const LinearLogits& logits,
                                                        const ConstView& target,
                                                        const CrossEntropyUpstream& upstream,
                                                        const LinearGradients& grad,
                                                        const CrossEntropyOptions& options = {},
                                                        std::span<const RowSummary> summaries = {});

// For a weight that holds the classes of options.slice. Merge the slices' summaries and give them
// to cross_entropy_from_summaries, with a target that is already shifted.
SAMEDICE_API void linear_cross_entropy_summarize(const LinearLogits& logits,
                                                 const ConstView& target,
                                                 std::span<RowSummary> summaries,
                                                 const CrossEntropyOptions& options = {});

// As the three above, for token statistics.
SAMEDICE_API void linear_token_stats(const LinearLogits& logits, const ConstView& target,
                                     const TokenStatsOutputs& outputs,
                                     const TokenStatsOptions& options = {});
SAMEDICE_API void linear_token_stats_backward(const LinearLogits& logits, const ConstView& target,
                                              const TokenStatsUpstream& upstream,
                                              const LinearGradients& grad,
                                              const TokenStatsOptions& options = {},
                                              std::span<const RowSummary> summaries = {});
SAMEDICE_API void linear_token_stats_summarize(const LinearLogits& logits, const ConstView& target,
                                               std::span<RowSummary> summaries,
                                               const TokenStatsOptions& options = {});

}  // namespace samedice
