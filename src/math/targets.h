// What a row's index target means.
#pragma once

#include <cstdint>

#include "math/inline.h"

namespace samedice::math {

// What stands in for a row's class where it has none.
inline constexpr std::int64_t target_is_soft = -1;
inline constexpr std::int64_t target_is_ignored = -2;
inline constexpr std::int64_t target_is_bad = -3;

SAMEDICE_INLINE std::int64_t classify_target(std::int64_t value, std::int64_t classes,
                                             std::int64_t ignore_index) {
  const bool in_range = static_cast<std::uint64_t>(value) < static_cast<std::uint64_t>(classes);
  const std::int64_t known = in_range ? value : target_is_bad;
  return value == ignore_index ? target_is_ignored : known;
}

}  // namespace samedice::math
