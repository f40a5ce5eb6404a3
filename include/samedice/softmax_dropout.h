// The middle of attention: scale, mask, softmax and dropout of a block of scores, each way.
//
// The matrix products around it are the caller's. Tensors have the shape [..., queries, keys] and
// one type, f32 or f64, and their last stride is 1.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "samedice/cuda.h"
#include "samedice/export.h"
#include "samedice/profile.h"
#include "samedice/row_summary.h"
#include "samedice/view.h"

namespace samedice {

// Whose dropout to draw. The last two are PyTorch's fused kernels, which are the same on every GPU.
enum class AttentionKernel : std::uint8_t {
  math,       // dropout() of the weights, in the options' profile
  flash,      // FlashAttention-2
  efficient,  // the memory-efficient kernel
};

struct SoftmaxDropoutOptions {
  double p = 0;      // the probability of dropping, in [0, 1]
  double scale = 1;  // multiplies the scores
  // Broadcast to the scores' shape. u8 hides a key where it is 0; a floating one is added.
  std::optional<ConstView> mask{};
  // Causal attention: query q of the whole tensor sees keys up to q + diagonal.
  std::optional<std::int64_t> diagonal{};

  std::uint64_t seed = 0;
  std::uint64_t offset = 0;
  Profile profile{};
  std::optional<Shard> shard{};  // a block starts at key 0, and has all the keys that it can see
  AttentionKernel kernel = AttentionKernel::math;
  // The type in which the replayed kernel holds its weights. By default, that of the scores.
  std::optional<DType> weights_dtype{};

  bool check_only = false;
  // Its workspace has dropout_mask_bytes() of the scores' shape.
  std::optional<Cuda> cuda{};
};

// Writes the weights, and each row's `max` and `sum_exp` unless `summaries` is empty. A row that
// sees no key gets weights of 0. `weights` may be the very same view as the scores.
SAMEDICE_API void softmax_dropout(const ConstView& scores, const View& weights,
                                  std::span<RowSummary> summaries,
                                  const SoftmaxDropoutOptions& options);

// Replaces the scores by the weights again, and the weights' gradient by the scores'.
SAMEDICE_API void softmax_dropout_backward(const View& scores, const View& grad,
                                           std::span<const RowSummary> summaries,
                                           const SoftmaxDropoutOptions& options);

// Writes the decisions in the format of dropout(), and returns the factor of a kept weight.
SAMEDICE_API double softmax_dropout_mask(const Layout& scores, std::span<std::uint8_t> bits,
                                         const SoftmaxDropoutOptions& options);

// What the profile's device adds to the offset after the whole tensor.
SAMEDICE_API std::uint64_t softmax_dropout_increment(const Layout& scores,
                                                     const SoftmaxDropoutOptions& options);

}  // namespace samedice
