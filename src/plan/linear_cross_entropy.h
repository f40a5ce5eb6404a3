// A checked walk over the logits of a linear layer. This is all that a back end sees.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>

#include "samedice/linear_cross_entropy.h"

namespace samedice::plan {

inline constexpr int most_upstream = 3;
using Upstream = std::array<std::optional<ConstView>, most_upstream>;

// Some rows, with their share of all that is per row in Linear.
struct LinearChunk {
  View logits;         // [rows, classes], of sum_type()
  ConstView target{};  // [rows] or, for probabilities, [rows, classes]
  Upstream upstream{};
  std::span<const RowSummary> given{};
  std::span<RowSummary> summaries{};
};

// What to do with a chunk. If gradients are wanted, it leaves that of the logits in their place.
using ChunkVisitor = std::function<void(const LinearChunk&)>;

struct Linear {
  // The shift and the padding are already cut off these views.
  LinearLogits logits;
  ConstView target;
  LinearGradients grad;
  LinearGradients whole_grad;  // with nothing cut off
  std::int64_t ignore_index = 0;

  // Per row. The visitor reads the first two and fills the last; a row that it is not shown gets
  // the default summary.
  Upstream upstream;
  std::span<const RowSummary> given;
  std::span<RowSummary> summaries;
};

// The type of the logits, and of every sum.
inline DType sum_type(const LinearLogits& layer) {
  const bool wide = layer.input.dtype == DType::f64 || layer.weight.dtype == DType::f64 ||
                    (layer.bias && layer.bias->dtype == DType::f64);
  return wide ? DType::f64 : DType::f32;
}

// Whether a product in this type can use the matrix where it lies.
inline bool is_row_major(const Layout& matrix, DType dtype) {
  return matrix.dtype == dtype && matrix.strides[1] == 1 && matrix.strides[0] >= matrix.shape[1];
}

}  // namespace samedice::plan
