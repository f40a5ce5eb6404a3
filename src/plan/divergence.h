#pragma once

#include <array>
#include <cstdint>

#include "math/divergence.h"
#include "plan/axes.h"

namespace samedice::plan {

struct Divergence {
  // `per_row` is the result, or in backward the upstream gradient.
  enum Tensor : std::uint8_t { student, teacher, grad, per_row, pull, tensors };

  bool backward;
  math::DivergenceKind kind;
  double beta;
  std::int64_t classes;
  Axes<tensors> rows;  // in row-major order
  std::array<View, tensors> views;
  std::array<std::int64_t, 3> class_strides;
  std::array<math::LogitTransform, 2> transforms;
  std::array<const RowSummary*, 2> given;  // null unless the logits are a slice
};

}  // namespace samedice::plan
