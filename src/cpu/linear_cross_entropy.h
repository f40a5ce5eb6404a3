#pragma once

#include "plan/linear_cross_entropy.h"

namespace samedice::cpu {

// Shows `visit` the logits of every row that is not ignored, and writes the gradients.
void walk_linear(const plan::Linear& plan, const plan::ChunkVisitor& visit);

}  // namespace samedice::cpu
