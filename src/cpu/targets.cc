#include "cpu/targets.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "cpu/parallel.h"
#include "cpu/vectorized.h"

namespace samedice::cpu {

void Targets::read(std::int64_t begin, std::int64_t count, std::int64_t* to) const {
  if (plan_.probabilities) return void(std::fill_n(to, count, target_is_soft));
  vectorized(count, [&] {
    const std::int64_t classes = plan_.total_classes;
    const std::int64_t ignored = plan_.ignore_index;
    values_.read_each(begin, count, [=](std::int64_t i, std::int64_t target) {
      to[i] = math::classify_target(target, classes, ignored);
    });
  });
}

void Targets::weights(const std::int64_t* targets, std::int64_t count, double factor,
                      double* to) const {
  if (!plan_.weight) {
    return vectorized(count, [=] {
      const double weight = factor;
      for (std::int64_t i = 0, end = count; i < end; ++i) to[i] = targets[i] < 0 ? 0 : weight;
    });
  }
  plan::visit_floating(plan_.weight->dtype, [&]<class T>(T) {
    const auto* const data = static_cast<const T*>(plan_.weight->data);
    const std::int64_t stride = plan_.weight->strides[0];
    for (std::int64_t i = 0; i < count; ++i) {
      to[i] = targets[i] < 0 ? 0 : factor * math::widen(data[targets[i] * stride]);
    }
  });
}

plan::TargetScan Targets::scan(std::int64_t begin, std::int64_t end) const {
  constexpr std::int64_t block = 512;
  plan::TargetScan scan;
  for (; begin < end; begin += block) {
    alignas(64) std::int64_t targets[block];
    const std::int64_t count = std::min(block, end - begin);
    read(begin, count, targets);
    std::int64_t known = 0;
    std::int64_t bad = 0;
    vectorized(count, [&] {
      known = std::count_if(targets, targets + count, [](std::int64_t t) { return t >= 0; });
      if (known < count) bad = std::count(targets, targets + count, target_is_bad);
    });
    if (bad > 0 && scan.bad_count == 0) {
      scan.first_bad_row = begin + (std::find(targets, targets + count, target_is_bad) - targets);
      values_.read(scan.first_bad_row, 1, &scan.first_bad_value);
    }
    scan.bad_count += bad;
    scan.totals.count += static_cast<double>(known);
    if (!plan_.weight) continue;
    double masses[block];
    weights(targets, count, 1, masses);
    scan.totals.weight = std::accumulate(masses, masses + count, scan.totals.weight);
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
