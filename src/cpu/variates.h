#pragma once

#include <optional>

#include "plan/variates.h"

namespace samedice::cpu {

void variates(const plan::Variates& plan);

// The first value that parameter 0 or 1 of the law may not have, if there is one.
std::optional<double> bad_parameter(Law law, int parameter, const ConstView& values);

}  // namespace samedice::cpu
