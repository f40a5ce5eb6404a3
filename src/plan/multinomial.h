#pragma once

#include <cstdint>

#include "math/multinomial.h"
#include "plan/dtypes.h"
#include "plan/random.h"

namespace samedice::plan {

struct Multinomial {
  ConstView weights;  // [rows, classes]
  View out;           // [rows, samples]
  bool searches;      // with replacement; one sample is always a race

  // Has the seed and the offset. For a race, it draws the noise once `out` has an address.
  Random noise;
  math::Replacement replacement;
  double most_units;

  std::int64_t rows() const { return weights.shape[0]; }
  std::int64_t classes() const { return weights.shape[1]; }
  std::int64_t samples() const { return out.shape[1]; }
};

}  // namespace samedice::plan
