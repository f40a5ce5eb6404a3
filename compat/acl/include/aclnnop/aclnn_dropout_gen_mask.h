#pragma once

#include "aclnn/aclnn_base.h"

// The mask of samedice's portable profile for a tensor of this shape, at any offset.
SAMEDICE_ACL_API aclnnStatus aclnnDropoutGenMaskGetWorkspaceSize(const aclIntArray* shape,
                                                                 double prob, int64_t seed,
                                                                 int64_t offset, aclTensor* mask,
                                                                 uint64_t* workspaceSize,
                                                                 aclOpExecutor** executor);
SAMEDICE_ACL_API aclnnStatus aclnnDropoutGenMask(void* workspace, uint64_t workspaceSize,
                                                 aclOpExecutor* executor, aclrtStream stream);

// The same mask, whichever floating type `probDataType` is.
SAMEDICE_ACL_API aclnnStatus aclnnDropoutGenMaskV2GetWorkspaceSize(
    const aclIntArray* shape, double prob, int64_t seed, int64_t offset, aclDataType probDataType,
    aclTensor* mask, uint64_t* workspaceSize, aclOpExecutor** executor);
SAMEDICE_ACL_API aclnnStatus aclnnDropoutGenMaskV2(void* workspace, uint64_t workspaceSize,
                                                   aclOpExecutor* executor, aclrtStream stream);
