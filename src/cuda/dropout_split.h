#pragma once

#include "plan/dropout.h"
#include "samedice/cuda.h"

namespace samedice::cuda {

// For a plan whose rule has split launches.
void dropout_split(const plan::Dropout& plan, const Cuda& where);

}  // namespace samedice::cuda
