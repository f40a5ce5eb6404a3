// A checked walk over the logits of a linear layer. This is all that a back end sees.
#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "samedice/linear_cross_entropy.h"

namespace samedice::plan {

// Some rows, numbered in row-major order, in the type that the products have.
struct LinearChunk {
  std::span<const std::int64_t> rows;
  View logits;       // [rows, classes]
  ConstView target;  // [rows] or, for probabilities, [rows, classes]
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
};

}  // namespace samedice::plan
