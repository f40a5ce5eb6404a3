#pragma once

#include "plan/softmax.h"

namespace samedice::cpu {

CrossEntropyResult cross_entropy(const plan::CrossEntropy& plan);

}  // namespace samedice::cpu
