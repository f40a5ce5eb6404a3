#include "cpu/targets.h"

#include <algorithm>

namespace samedice::cpu {

void Targets::read(std::int64_t begin, std::int64_t count, std::int64_t* to) const {
  if (plan_.probabilities) return void(std::fill_n(to, count, target_is_soft));
  values_.read(begin, count, to);
  const auto classes = static_cast<std::uint64_t>(plan_.total_classes);
  const std::int64_t ignored = plan_.ignore_index;
  for (std::int64_t i = 0; i < count; ++i) {
    const std::int64_t known = static_cast<std::uint64_t>(to[i]) < classes ? to[i] : target_is_bad;
    to[i] = to[i] == ignored ? target_is_ignored : known;
  }
}

plan::TargetScan Targets::scan() const {
  constexpr std::int64_t block = 256;
  const auto classes = static_cast<std::uint64_t>(plan_.total_classes);
  const std::int64_t ignored = plan_.ignore_index;
  plan::TargetScan scan;
  std::int64_t counted = 0;
  double weights = 0;
  for (std::int64_t begin = 0, rows = element_count(plan_.row_shape); begin < rows;
       begin += block) {
    std::int64_t targets[block];
    const std::int64_t count = std::min(block, rows - begin);
    values_.read(begin, count, targets);
    for (std::int64_t i = 0; i < count; ++i) {
      if (targets[i] == ignored) continue;
      if (static_cast<std::uint64_t>(targets[i]) < classes) {
        ++counted;
        if (plan_.weight) weights += weight(targets[i]);
      } else if (scan.bad_count++ == 0) {
        scan.first_bad_row = begin + i;
        scan.first_bad_value = targets[i];
      }
    }
  }
  scan.totals.count = static_cast<double>(counted);
  scan.totals.weight = plan_.weight ? weights : scan.totals.count;
  return scan;
}

}  // namespace samedice::cpu
