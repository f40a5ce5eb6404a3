// A checked call for raw Philox output. This is all that a back end sees.
#pragma once

#include <cstdint>

#include "math/philox.h"
#include "plan/positions.h"
#include "samedice/view.h"

namespace samedice::plan {

// The element at position i is word i % 4 of the block at first + i / 4.
struct Philox {
  std::uint64_t key;
  math::Counter first;
  int rounds;
  Positions positions;
  View out;
};

}  // namespace samedice::plan
