// Attention's weights and their gradient. Value is a number or a vector of them.
#pragma once

#include <cstdint>

#include "math/softmax.h"

namespace samedice::math {

SAMEDICE_INLINE std::int64_t visible_keys(std::int64_t query, std::int64_t diagonal,
                                          std::int64_t keys) {
  const std::int64_t count = query + diagonal + 1;
  return count < 0 ? 0 : count < keys ? count : keys;
}

// What turns a row's exponentials into probabilities. A row that sees no key has none.
SAMEDICE_INLINE double to_probability(double sum_exp) { return sum_exp == 0 ? 0 : 1 / sum_exp; }

// `kept` is the weight's gradient after dropout, and `mean` its sum with the row's probabilities.
template <class Value>
SAMEDICE_INLINE Value score_gradient(Value probability, Value kept, Value mean, Value scale) {
  return probability * (kept - mean) * scale;
}

}  // namespace samedice::math
