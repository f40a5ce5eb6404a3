#pragma once

#include <cstdint>

#include "cpu/dispatch.h"
#include "plan/softmax.h"

namespace samedice::cpu {

// Contiguous f32 rows that share their upstream gradient, with no weights, smoothing or transform.
struct NarrowLoss {
  std::int64_t rows;  // a multiple of 16
  std::int64_t classes;
  const float* logits;
  const std::int64_t* target;  // as Targets::read gives them
  bool skips_rows;
  math::GradientForm form;
  double* loss;  // for each row that counts, or null
  float* grad;   // or null
};

struct CrossEntropyKernels {
  std::int64_t most_classes;  // 0 where the instruction set gains nothing
  void (*narrow_loss)(const NarrowLoss& call);
};
SAMEDICE_DECLARE_KERNELS(CrossEntropyKernels);

CrossEntropyResult cross_entropy(const plan::CrossEntropy& plan);

}  // namespace samedice::cpu
