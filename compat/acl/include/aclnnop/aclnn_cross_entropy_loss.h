#pragma once

#include "aclnn/aclnn_base.h"

// Loss and log-probabilities of `input` [N, C] for INT64 `target` [N]. The z-loss is not added to
// the loss: it goes to `zlossOut` when `returnZloss` is set. `lseForZlossOut` is written when the
// scale is not 0. A target out of range gives a NaN loss and fails the next synchronisation.
SAMEDICE_ACL_API aclnnStatus aclnnCrossEntropyLossGetWorkspaceSize(
    const aclTensor* input, const aclTensor* target, const aclTensor* weightOptional,
    char* reductionOptional, int64_t ignoreIndex, double labelSmoothing,
    double lseSquareScaleForZloss, bool returnZloss, const aclTensor* lossOut,
    const aclTensor* logProbOut, const aclTensor* zlossOut, const aclTensor* lseForZlossOut,
    uint64_t* workspaceSize, aclOpExecutor** executor);
SAMEDICE_ACL_API aclnnStatus aclnnCrossEntropyLoss(void* workspace, uint64_t workspaceSize,
                                                   aclOpExecutor* executor, aclrtStream stream);
