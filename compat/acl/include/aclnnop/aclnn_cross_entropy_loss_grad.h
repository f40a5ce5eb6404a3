#pragma once

#include "aclnn/aclnn_base.h"

// The gradient of aclnnCrossEntropyLoss's input, from that call's outputs and options. The z-loss
// takes part through `gradZlossOptional` alone, and then needs `lseForZlossOptional`.
SAMEDICE_ACL_API aclnnStatus aclnnCrossEntropyLossGradGetWorkspaceSize(
    const aclTensor* gradLoss, const aclTensor* logProb, const aclTensor* target,
    const aclTensor* weightOptional, const aclTensor* gradZlossOptional,
    const aclTensor* lseForZlossOptional, char* reductionOptional, int64_t ignoreIndex,
    double labelSmoothing, double lseSquareScaleForZloss, const aclTensor* xGradOut,
    uint64_t* workspaceSize, aclOpExecutor** executor);
SAMEDICE_ACL_API aclnnStatus aclnnCrossEntropyLossGrad(void* workspace, uint64_t workspaceSize,
                                                       aclOpExecutor* executor, aclrtStream stream);
