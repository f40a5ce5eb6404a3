#pragma once

#include "plan/randperm.h"

namespace samedice::cpu {

void randperm(const plan::Randperm& plan);

}  // namespace samedice::cpu
