#pragma once

#include "plan/axes.h"

namespace samedice::cpu {

using plan::Axes;
using plan::element;
using plan::Offsets;

}  // namespace samedice::cpu
