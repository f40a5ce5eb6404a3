// Random problems for the operators that work on rows of logits, in any type and layout.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "support/reference_loss.h"
#include "support/tensor.h"

namespace samedice::test {

struct LossCase {
  // The classes are one more or less than `about`, or as many; 0 picks a small number.
  LossCase(Rng& rng, bool allow_probabilities, std::int64_t about = 0);

  // The problem's options, with the weight and the class axis.
  CrossEntropyOptions options() const;
  // The shape of the loss.
  Dims loss_shape() const;
  // The values of a tensor shaped like the logits, as [rows, classes].
  std::vector<double> by_row(const Tensor& tensor) const;
  // Classes [first, first + count) of such a tensor.
  View classes(Tensor& tensor, std::int64_t first, std::int64_t count) const;
  // What f32 or f64 arithmetic can be off by, relative to the terms of a result. It grows with the
  // logits, whose own rounding errors are exponentiated.
  double noise() const;
  std::string describe() const;

  LossProblem problem;
  DType dtype;
  Dims row_shape;
  Dims shape;
  int class_axis = 0;
  std::optional<Tensor> logits, target, weight;
};

}  // namespace samedice::test
