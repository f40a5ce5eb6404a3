// Portable distributions with a parameter or two for each element. docs/random-streams.md defines
// them.
#pragma once

#include <cstdint>
#include <optional>

#include "samedice/random.h"

namespace samedice {

enum class Law : std::uint8_t {
  gamma,       // of a shape, with scale 1
  poisson,     // of a rate
  binomial,    // of a count and a probability
  geometric,   // of a probability: the number of the first success, from 1
  cauchy,      // of a median and a scale
  log_normal,  // of the logarithm's mean and standard deviation
};

// Draws in f64, rounds to the floating `out`, and returns 1. The parameters are floating and have
// the shape of `out`; broadcast them with strides of 0. The profile must be portable. On a GPU, a
// parameter that is not allowed cannot be refused, and gives NaN.
SAMEDICE_API std::uint64_t variates(const View& out, Law law, const ConstView& first,
                                    const std::optional<ConstView>& second,
                                    const RandomOptions& options);

}  // namespace samedice
