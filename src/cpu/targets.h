#pragma once

#include <cstdint>

#include "cpu/row_values.h"
#include "math/targets.h"
#include "plan/softmax.h"

namespace samedice::cpu {

using math::target_is_bad;
using math::target_is_ignored;
using math::target_is_soft;

class Targets {
 public:
  explicit Targets(const plan::Softmax& plan)
      : plan_(plan), values_(plan.probabilities ? std::nullopt : std::optional(plan.target)) {}

  // Each row's class, or one of the constants above.
  void read(std::int64_t begin, std::int64_t count, std::int64_t* to) const;

  double weight(std::int64_t target) const {
    if (!plan_.weight) return 1;
    return plan::visit_floating(plan_.weight->dtype, [&]<class T>(T) -> double {
      return math::widen(
          static_cast<const T*>(plan_.weight->data)[target * plan_.weight->strides[0]]);
    });
  }

  // `factor` times the weights of rows as read() gives them; 0 for one that has no class.
  void weights(const std::int64_t* targets, std::int64_t count, double factor, double* to) const;

  plan::TargetScan scan() const;

 private:
  plan::TargetScan scan(std::int64_t begin, std::int64_t end) const;

  const plan::Softmax& plan_;
  RowReader values_;
};

}  // namespace samedice::cpu
