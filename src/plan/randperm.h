#pragma once

#include <cstdint>
#include <optional>

#include "plan/random.h"

namespace samedice::plan {

struct Randperm {
  View out;
  Random keys;  // draws them once its `out` has an address
  // Of the words that shuffle equal keys. In a portable profile those keep their order.
  std::optional<std::uint64_t> ties_offset;
};

}  // namespace samedice::plan
