// A checked dropout call, with its profile resolved. This is all that a back end sees.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "math/dropout.h"
#include "plan/positions.h"
#include "samedice/view.h"

namespace samedice::plan {

struct Dropout {
  Dims shape;
  Dims mask_shape;  // the shape with 1 on each shared axis

  // Decisions come from `stored` if that is set, else from the rule at these positions.
  math::KeepRule rule;
  Positions positions;
  const std::uint8_t* stored = nullptr;

  struct Values {
    ConstView input;
    View out;
    math::Scaling scaling;
    // Of dropout_add. Both have `shape`, with stride 0 where they are broadcast.
    std::optional<ConstView> bias{};      // of the input's type
    std::optional<ConstView> residual{};  // of the type of `out`
  };
  std::optional<Values> values;
  std::span<std::uint8_t> mask;  // all of it is written, padding included; empty for no mask
};

}  // namespace samedice::plan
