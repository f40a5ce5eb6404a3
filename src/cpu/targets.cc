#include "cpu/targets.h"

#include <algorithm>
#include <vector>

#include "cpu/parallel.h"
#include "cpu/vectorized.h"

namespace samedice::cpu {

void Targets::read(std::int64_t begin, std::int64_t count, std::int64_t* to) const {
  if (plan_.probabilities) return void(std::fill_n(to, count, target_is_soft));
  vectorized(count, [&] {
    values_.read(begin, count, to);
    const auto classes = static_cast<std::uint64_t>(plan_.total_classes);
    const std::int64_t ignored = plan_.ignore_index;
    for (std::int64_t i = 0, end = count; i < end; ++i) {
      const std::int64_t known =
          static_cast<std::uint64_t>(to[i]) < classes ? to[i] : target_is_bad;
      to[i] = to[i] == ignored ? target_is_ignored : known;
    }
  });
}

void Targets::weights(const std::int64_t* targets, std::int64_t count, double* to) const {
  if (plan_.weight) {
    for (std::int64_t i = 0; i < count; ++i) to[i] = targets[i] < 0 ? 0 : weight(targets[i]);
    return;
  }
  vectorized(count, [=] {
    for (std::int64_t i = 0; i < count; ++i) to[i] = targets[i] < 0 ? 0.0 : 1.0;
  });
}

plan::TargetScan Targets::scan(std::int64_t begin, std::int64_t end) const {
  constexpr std::int64_t block = 256;
  plan::TargetScan scan;
  for (; begin < end; begin += block) {
    std::int64_t targets[block];
    const std::int64_t count = std::min(block, end - begin);
    read(begin, count, targets);
    std::int64_t ignored = 0;
    std::int64_t bad = 0;
    vectorized(count, [&] {
      ignored = std::count(targets, targets + count, target_is_ignored);
      bad = std::count(targets, targets + count, target_is_bad);
    });
    if (bad > 0 && scan.bad_count == 0) {
      scan.first_bad_row = begin + (std::find(targets, targets + count, target_is_bad) - targets);
      values_.read(scan.first_bad_row, 1, &scan.first_bad_value);
    }
    scan.bad_count += bad;
    scan.totals.count += static_cast<double>(count - ignored - bad);
    for (std::int64_t i = 0; plan_.weight && i < count; ++i) {
      if (targets[i] >= 0) scan.totals.weight += weight(targets[i]);
    }
  }
  if (!plan_.weight) scan.totals.weight = scan.totals.count;
  return scan;
}

plan::TargetScan Targets::scan() const {
  constexpr std::int64_t piece = 8192;  // fixed, so that the sum of weights has one order
  const std::int64_t rows = element_count(plan_.row_shape);
  if (rows <= piece) return scan(0, rows);
  active_isa();  // may throw, which a thread must not
  std::vector<plan::TargetScan> parts(math::ceil_div(rows, piece));
  parallel_for(std::ssize(parts), threads_for(rows, piece), Schedule::even,
               [&](int, std::int64_t begin, std::int64_t end) {
                 for (std::int64_t i = begin; i < end; ++i)
                   parts[i] = scan(i * piece, std::min(rows, (i + 1) * piece));
               });
  plan::TargetScan whole;
  for (const plan::TargetScan& part : parts) {
    whole.totals.weight += part.totals.weight;
    whole.totals.count += part.totals.count;
    if (whole.bad_count == 0) {
      whole.first_bad_row = part.first_bad_row;
      whole.first_bad_value = part.first_bad_value;
    }
    whole.bad_count += part.bad_count;
  }
  return whole;
}

}  // namespace samedice::cpu
