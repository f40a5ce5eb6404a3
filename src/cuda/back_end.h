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
// `value` is one element of the view's type, in host memory.
void fill(const void* value, const View& out, const Cuda& where);
void philox(const plan::Philox& plan, const Cuda& where);
void random(const plan::Random& plan, const Cuda& where);
void dropout(const plan::Dropout& plan, const Cuda& where);

// Where a mean's divisors come from when the plan does not have them.
struct Mean {
  bool of_these_targets = false;
  const TargetTotals* device_totals = nullptr;
};
void cross_entropy(const plan::CrossEntropy& plan, const Mean& mean, const Cuda& where);
void cross_entropy_totals(const plan::Softmax& plan, TargetTotals* totals, const Cuda& where);
void token_stats(const plan::TokenStats& plan, const Cuda& where);

}  // namespace samedice::cuda
