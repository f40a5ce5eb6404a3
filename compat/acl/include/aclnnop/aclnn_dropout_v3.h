#pragma once

#include "aclnn/aclnn_base.h"

// Zeroes each element with probability p and scales the rest by 1 / (1 - p). `offset` is a multiple
// of 4 and `optionalNoiseShape` is null. `maskOut` is UINT8 of shape [16 * ceil(elements / 128)],
// one bit an element, and is left alone when p is 0 or 1.
SAMEDICE_ACL_API aclnnStatus aclnnDropoutV3GetWorkspaceSize(const aclTensor* input,
                                                            const aclTensor* optionalNoiseShape,
                                                            double p, int64_t seed, int64_t offset,
                                                            aclTensor* out, aclTensor* maskOut,
                                                            uint64_t* workspaceSize,
                                                            aclOpExecutor** executor);
SAMEDICE_ACL_API aclnnStatus aclnnDropoutV3(void* workspace, uint64_t workspaceSize,
                                            aclOpExecutor* executor, aclrtStream stream);
