#pragma once

#include "plan/softmax.h"

namespace samedice::cpu {

void token_stats(const plan::TokenStats& plan);

}  // namespace samedice::cpu
