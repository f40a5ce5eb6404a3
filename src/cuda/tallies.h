// Sums over the rows, in a fixed order and without atomics: each block stores its own, and a last
// kernel adds those up.
#pragma once

#include <cstdint>

#include "cuda/queue.h"
#include "cuda/targets.h"
#include "cuda/warp.h"
#include "cuda/workspace.h"
#include "math/loss_scale.h"

namespace samedice::cuda {

struct Tallied {
  double of[tally_kinds];

  SAMEDICE_DEVICE void add_target(std::int64_t target, double weight) {
    of[tally_weight] += weight;
    of[tally_count] += target >= 0 ? 1 : 0;
    of[tally_bad] += target == math::target_is_bad ? 1 : 0;
  }
};

struct Tallies {
  unsigned wanted = 0;     // bit k for Tally k; the rest cost no memory traffic
  double* data = nullptr;  // [kind][block]
  std::int64_t blocks = 0;

  SAMEDICE_INLINE bool wants(int kind) const { return (wanted >> kind & 1) != 0; }

  // The two halves of a block's sum, with a barrier between them. `warps` is in shared memory.
  // Only the first `lanes` count.
  SAMEDICE_DEVICE void sum_warp(const Tallied& mine, Tallied* warps, int lanes = warp_lanes) const {
    SAMEDICE_UNROLL
    for (int kind = 0; kind < tally_kinds; ++kind) {
      if (!wants(kind)) continue;
      const double sum = sum_lanes(mine.of[kind], lanes);
      if (thread_index() % warp_lanes == 0) warps[thread_index() / warp_lanes].of[kind] = sum;
    }
  }
  SAMEDICE_DEVICE double sum_block(const Tallied* warps, int count, int kind) const {
    double sum = 0;
    SAMEDICE_UNROLL_BY(1)
    for (int warp = 0; wants(kind) && warp < count; ++warp) sum += warps[warp].of[kind];
    return sum;
  }

  SAMEDICE_DEVICE void store_block(const Tallied* warps, int count, std::int64_t block) const {
    const int kind = thread_index();
    if (kind < tally_kinds && wants(kind))
      store(data + kind * blocks + block, sum_block(warps, count, kind));
  }
};

// The divisors of a mean are in `totals`, if that is set.
SAMEDICE_DEVICE math::LossScale with_totals(math::LossScale scale, const TargetTotals* totals) {
  if (totals == nullptr) return scale;
  scale.loss_divisor = load_cached(&totals->weight);
  scale.z_divisor = load_cached(&totals->count);
  return scale;
}

// What becomes of the sums over all rows. Null addresses are skipped.
struct Conclusion {
  math::LossScale scale{};
  const TargetTotals* known_totals = nullptr;
  bool divides_by_tallies = false;

  void *loss = nullptr, *z_loss = nullptr;
  DType loss_dtype = DType::f32, z_loss_dtype = DType::f32;
  TargetTotals* totals = nullptr;
  std::int64_t* bad_targets = nullptr;

  // The tallies that all this needs.
  unsigned wanted() const;
};

void conclude(const Queue& queue, const Tallies& tallies, const Conclusion& conclusion);

// A pass over the targets alone. `scratch` has room for the tallies of its blocks.
void tally_targets(const Queue& queue, const plan::Softmax& plan, double* scratch,
                   const Conclusion& conclusion);

}  // namespace samedice::cuda
