// The CUDA back end, as the operators see it. absent.cc stands in for it in a build without nvcc.
#pragma once

#include "plan/dropout.h"
#include "plan/philox.h"
#include "plan/random.h"
#include "plan/softmax.h"
#include "samedice/cuda.h"

namespace samedice::cuda {

bool is_built();
CudaDevices devices();

// Each throws an Error of kind `device` if the GPU cannot be used.
bool reaches(const void* address, const Cuda& where);
void copy(const ConstView& input, const View& out, const Cuda& where);
void philox(const plan::Philox& plan, const Cuda& where);
void random(const plan::Random& plan, const Cuda& where);
void dropout(const plan::Dropout& plan, const Cuda& where);

}  // namespace samedice::cuda
