#pragma once

#include "aclnn/aclnn_base.h"

// Applies a stored mask: the forward pass after GenMask, and the backward pass after either that or
// V3. `prob` is the probability of dropping; at 0 and 1 the mask is not read.
SAMEDICE_ACL_API aclnnStatus aclnnDropoutDoMaskGetWorkspaceSize(const aclTensor* self,
                                                                const aclTensor* mask, double prob,
                                                                aclTensor* out,
                                                                uint64_t* workspaceSize,
                                                                aclOpExecutor** executor);
SAMEDICE_ACL_API aclnnStatus aclnnDropoutDoMask(void* workspace, uint64_t workspaceSize,
                                                aclOpExecutor* executor, aclrtStream stream);
