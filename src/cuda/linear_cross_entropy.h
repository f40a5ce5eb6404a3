#pragma once

#include "cuda/linear_workspace.h"
#include "plan/linear_cross_entropy.h"

namespace samedice::cuda {

// Shows `visit` the logits of every row, and writes the gradients. `layout` is that of
// where.workspace.
void walk_linear(const plan::Linear& plan, const plan::ChunkVisitor& visit,
                 const LinearWorkspace& layout, const Cuda& where);

}  // namespace samedice::cuda
