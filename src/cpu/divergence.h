#pragma once

#include "plan/divergence.h"

namespace samedice::cpu {

void divergence(const plan::Divergence& plan);

}  // namespace samedice::cpu
