// What each profile makes of a dropout call. The options have been checked.
#pragma once

#include <cstdint>

#include "math/dropout.h"
#include "plan/positions.h"
#include "samedice/dropout.h"

namespace samedice::ops {

struct DropoutDraws {
  math::KeepRule rule;
  plan::Positions positions;
  std::uint64_t offset_increment = 0;
  std::uint64_t safe_increment = 0;
};

enum class Pass { forward, backward };

// The shape with 1 on each shared axis.
Dims with_shared_axes(Dims shape, std::uint32_t shared_axes);

DropoutDraws dropout_draws(const Layout& input, const DropoutOptions& options);
math::Scaling dropout_scaling(DType dtype, const DropoutOptions& options, Pass pass);

}  // namespace samedice::ops
