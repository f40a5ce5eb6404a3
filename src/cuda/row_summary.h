// Moving row summaries between memory, registers, lanes and the blocks of a cluster.
#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "cuda/softmax_layout.h"
#include "cuda/warp.h"
#include "math/softmax.h"

namespace samedice::cuda {

// math::RowOps to a float's precision, in a fraction of the instructions. Sums and products stay
// in double, where each is one instruction and nothing overflows.
struct FloatRowOps {
  SAMEDICE_DEVICE static double exp(double x) { return std::exp(static_cast<float>(x)); }
  SAMEDICE_DEVICE static double over_sum(double x, double sum_exp) {
    return x * (1 / static_cast<float>(sum_exp));
  }
  // The power of two is taken out first, or a large vocabulary's loss would be off by 1e-6.
  SAMEDICE_DEVICE static double log(double x) {
    constexpr int root_half = 0x3F3504F3, unit = 1 << 23;
    const auto value = static_cast<float>(x);
    const auto bits = math::bit_cast<std::int32_t>(value);
    const int power = value >= FLT_MIN && value <= FLT_MAX ? (bits - root_half) >> 23 : 0;
    return power * 0.6931471805599453 + std::log(math::bit_cast<float>(bits - power * unit));
  }
};

template <class Real>
using RowOps = std::conditional_t<sizeof(Real) == 8, math::RowOps, FloatRowOps>;

template <class Visit>
SAMEDICE_DEVICE void for_each_field(RowSummary& summary, Visit visit) {
  visit(summary.max, 0), visit(summary.sum_exp, 1), visit(summary.target_logit, 2);
  visit(summary.spread_sum, 3), visit(summary.spread_mass, 4), visit(summary.entropy_sum, 5);
  visit(summary.argmax, 6);
}

SAMEDICE_DEVICE RowSummary load_summary(const RowSummary* from) {
  RowSummary summary;
  for_each_field(summary, [=](double& x, int k) {
    x = load_cached(reinterpret_cast<const double*>(from) + k);
  });
  return summary;
}

SAMEDICE_DEVICE void store_summary(RowSummary* to, RowSummary summary) {
  for_each_field(summary, [=](double x, int k) { store(reinterpret_cast<double*>(to) + k, x); });
}

// The fields of a summary that a call may do without.
struct Fields {
  bool spread, entropy, argmax;
};

// Lane 0 gets the summary of the first `lanes`, a power of two. Each lane's is rebased only once.
template <class Real>
SAMEDICE_DEVICE RowSummary merge_lanes(RowSummary mine, int lanes, Fields has) {
  const Real max = reduce_lanes(static_cast<Real>(mine.max), lanes,
                                [](Real a, Real b) { return std::fmax(a, b); });
  RowSummary merged = math::rebased<RowOps<Real>>(mine, max);
  auto sum_exp = static_cast<Real>(merged.sum_exp), target = static_cast<Real>(mine.target_logit);
  SAMEDICE_UNROLL_BY(1)
  for (int distance = 1; distance < lanes; distance *= 2) {
    sum_exp += shuffle_xor(sum_exp, distance);
    target += shuffle_xor(target, distance);
    if (has.spread) {
      merged.spread_sum += shuffle_xor(merged.spread_sum, distance);
      merged.spread_mass += shuffle_xor(merged.spread_mass, distance);
    }
    if (has.entropy) merged.entropy_sum += shuffle_xor(merged.entropy_sum, distance);
    if (!has.argmax) continue;
    const RowSummary other{.max = shuffle_xor(mine.max, distance),
                           .spread_sum = shuffle_xor(mine.spread_sum, distance),
                           .argmax = shuffle_xor(mine.argmax, distance)};
    if (math::outranks(other, mine)) mine = other;
  }
  merged.sum_exp = sum_exp, merged.target_logit = target;
  if (has.argmax) merged.spread_sum = mine.spread_sum, merged.argmax = mine.argmax;
  return merged;
}

// Every block of a cluster sends its part's summary to every block. None can then end before all
// that is addressed to it has arrived, so no closing barrier is needed.
class SummaryExchange {
 public:
  SAMEDICE_DEVICE explicit SummaryExchange(const SoftmaxLayout& layout)
      : inbox_(reinterpret_cast<Inbox*>(shared_memory() + layout.inbox)),
        parts_(static_cast<int>(layout.parts)) {}

  // Every thread calls these two in turn, with any work between them.
  SAMEDICE_DEVICE void open() const {
    if (thread_index() == 0) open_mailbox(&inbox_->mailbox, parts_ * int{sizeof(Inbox::Letter)});
    arrive_at_cluster();
  }
  SAMEDICE_DEVICE static void wait_until_all_are_open() { wait_for_cluster(); }

  // For one whole warp, whose lanes all bring this block's summary. Lane p gets that of part p.
  SAMEDICE_DEVICE RowSummary swap(RowSummary mine, int part) const {
    const int lane = thread_index() % warp_lanes;
    if (lane < parts_) {
      Packet<double> pairs[4]{};
      for_each_field(mine, [&](double x, int k) { pairs[k / 2].values[k % 2] = x; });
      auto* const to = reinterpret_cast<Packet<double>*>(&inbox_->letters[part]);
      SAMEDICE_UNROLL
      for (int k = 0; k < 4; ++k) send(lane, to + k, pairs[k], &inbox_->mailbox);
    }
    wait_for_mail(&inbox_->mailbox);
    RowSummary theirs;
    if (lane < parts_)
      for_each_field(theirs, [&](double& x, int k) { x = inbox_->letters[lane].fields[k]; });
    return theirs;
  }

 private:
  Inbox* inbox_;
  int parts_;
};

}  // namespace samedice::cuda
