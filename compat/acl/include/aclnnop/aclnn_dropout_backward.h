#pragma once

#include "aclnn/aclnn_base.h"

// aclnnDropoutDoMask with scale = 1 / (1 - p) in place of p. A scale of 0 stands for p = 1.
// A scale of 1 still applies the mask, so after V3 at p = 0, which writes none, use DoMask.
SAMEDICE_ACL_API aclnnStatus aclnnDropoutBackwardGetWorkspaceSize(const aclTensor* gradOutput,
                                                                  const aclTensor* mask,
                                                                  double scale, aclTensor* out,
                                                                  uint64_t* workspaceSize,
                                                                  aclOpExecutor** executor);
SAMEDICE_ACL_API aclnnStatus aclnnDropoutBackward(void* workspace, uint64_t workspaceSize,
                                                  aclOpExecutor* executor, aclrtStream stream);
