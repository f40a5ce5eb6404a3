#pragma once

#include <cstdint>
#include <optional>

#include "plan/multinomial.h"

namespace samedice::cpu {

struct BadWeight {
  std::int64_t row;
  double weight;  // 0 if all of the row's are
};

// Writes nothing if it finds a bad row.
std::optional<BadWeight> multinomial(const plan::Multinomial& plan);

}  // namespace samedice::cpu
