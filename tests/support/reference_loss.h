// Cross-entropy in double precision, straight from the formulas. Shares no code with the library.
#pragma once

#include <cstdint>
#include <vector>

#include "samedice/cross_entropy.h"

namespace samedice::test {

struct LossProblem {
  std::int64_t rows = 0;
  std::int64_t classes = 0;
  std::vector<double> logits;         // [rows, classes]
  std::vector<double> targets;        // [rows]; empty with probabilities
  std::vector<double> probabilities;  // [rows, classes]
  std::vector<double> weights;        // [classes], or empty
  std::vector<double> upstream;       // shaped like the loss; empty means 1
  std::vector<double> z_upstream;     // likewise; empty means 0
  CrossEntropyOptions options;        // its weight and class_axis are not used
};

struct LossAnswer {
  std::vector<double> loss, z_loss;  // one element, or one a row
  std::vector<double> lse, log_probs, grad;
  // The size of the terms that cancel in the gradient, which bounds what rounding can do to it.
  double grad_scale = 0;
};

LossAnswer reference_loss(const LossProblem& problem);

}  // namespace samedice::test
