#pragma once

#include "math/variates.h"
#include "plan/axes.h"

namespace samedice::plan {

struct Variates {
  Law law;
  math::PortableStream stream;
  std::int64_t first_position;
  Axes<4> axes;  // of the stream, the output and the two parameters
  View out;
  ConstView first, second;
  double least;
};

}  // namespace samedice::plan
