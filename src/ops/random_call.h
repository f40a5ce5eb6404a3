// What the distributions share: where a profile puts each element, and how far the offset moves.
#pragma once

#include <cstdint>
#include <optional>

#include "plan/random.h"
#include "samedice/random.h"

namespace samedice::ops {

struct PlannedRandom {
  plan::Random plan;
  std::uint64_t increment;
};

// The arguments have been checked, and `out` has no gaps.
PlannedRandom plan_random(const plan::Distribution& distribution, const View& out,
                          const std::optional<ConstView>& probabilities,
                          const RandomOptions& options);

plan::Distribution exponential_distribution(DType dtype, double rate, const Profile& profile);

// The arguments have been checked. Returns the offset's increment.
std::uint64_t run_random(const plan::Distribution& distribution, const View& out,
                         const std::optional<ConstView>& probabilities,
                         const RandomOptions& options);

}  // namespace samedice::ops
