#include "cuda/tallies.h"

namespace samedice::cuda {
namespace {

constexpr int threads = 512;
constexpr std::int64_t batch = 8;
constexpr int warps = threads / warp_lanes;
constexpr int shared_bytes = warps * sizeof(Tallied);

struct Summing {
  Tallies tallies;
  Conclusion conclusion;
};

struct TargetSumming {
  Summing summing;
  Targets targets;
  std::int64_t rows;
};

SAMEDICE_DEVICE const Tallied* sum_warps(const Tallies& tallies, const Tallied& mine) {
  auto* sums = reinterpret_cast<Tallied*>(shared_memory());
  tallies.sum_warp(mine, sums);
  sync_block();
  return sums;
}

SAMEDICE_DEVICE void store_conclusion(const Summing& summing, const Tallied* sums) {
  if (thread_index() != 0) return;
  const Conclusion& to = summing.conclusion;
  const auto total = [&](int kind) { return summing.tallies.sum_block(sums, warps, kind); };
  const TargetTotals totals{total(tally_weight), total(tally_count)};
  math::LossScale scale = with_totals(to.scale, to.known_totals);
  if (to.divides_by_tallies) {
    scale.loss_divisor = totals.weight;
    scale.z_divisor = totals.count;
  }
  const double z_loss = total(tally_z_loss);
  if (to.loss != nullptr)
    store_as(to.loss, to.loss_dtype, 0, scale.loss(total(tally_loss), z_loss));
  if (to.z_loss != nullptr) store_as(to.z_loss, to.z_loss_dtype, 0, scale.z_loss(z_loss));
  if (to.bad_targets != nullptr) store(to.bad_targets, static_cast<std::int64_t>(total(tally_bad)));
  if (to.totals == nullptr) return;
  store(&to.totals->weight, totals.weight);
  store(&to.totals->count, totals.count);
}

SAMEDICE_KERNEL(threads, 2) void conclude_kernel(SAMEDICE_CONSTANT Summing summing) {
  const Tallies& tallies = summing.tallies;
  Tallied mine{};
  SAMEDICE_UNROLL
  for (int kind = 0; kind < tally_kinds; ++kind) {
    if (!tallies.wants(kind)) continue;
    const double* const data = tallies.data + kind * tallies.blocks;
    // Short rows leave hundreds for each thread, which must not wait for them one by one.
    SAMEDICE_UNROLL_BY(1)
    for (std::int64_t first = thread_index(); first < tallies.blocks; first += batch * threads) {
      double values[batch];
      SAMEDICE_UNROLL
      for (int i = 0; i < batch; ++i) {
        const std::int64_t block = first + std::int64_t{i} * threads;
        values[i] = block < tallies.blocks ? load(data + block) : 0;
      }
      SAMEDICE_UNROLL
      for (const double value : values) mine.of[kind] += value;
    }
  }
  store_conclusion(summing, sum_warps(tallies, mine));
}

SAMEDICE_KERNEL(threads, 2) void tally_targets_kernel(SAMEDICE_CONSTANT TargetSumming pass) {
  Tallied mine{};
  const std::int64_t step = std::int64_t{grid_blocks()} * threads;
  for (std::int64_t row = block_index() * threads + thread_index(); row < pass.rows; row += step) {
    const std::int64_t target = pass.targets.of(row);
    mine.add_target(target, pass.targets.weight<double>(target));
  }
  const Tallied* sums = sum_warps(pass.summing.tallies, mine);
  if (grid_blocks() == 1) return store_conclusion(pass.summing, sums);
  pass.summing.tallies.store_block(sums, warps, block_index());
}

}  // namespace

unsigned Conclusion::wanted() const {
  const bool has_z = scale.z_factor != 0 && (loss != nullptr || z_loss != nullptr);
  const auto bit = [](Tally kind, bool needed) { return needed ? 1u << kind : 0; };
  return bit(tally_loss, loss != nullptr) | bit(tally_z_loss, has_z) |
         bit(tally_weight, totals != nullptr || (divides_by_tallies && loss != nullptr)) |
         bit(tally_count, totals != nullptr || (divides_by_tallies && has_z)) |
         bit(tally_bad, bad_targets != nullptr);
}

void conclude(const Queue& queue, const Tallies& tallies, const Conclusion& conclusion) {
  // A z-loss of factor 0 needs no tally, but must still be written.
  if (tallies.wanted == 0 && conclusion.z_loss == nullptr) return;
  queue.launch(conclude_kernel, {1, threads, shared_bytes}, {tallies, conclusion});
}

void tally_targets(const Queue& queue, const plan::Softmax& plan, double* scratch,
                   const Conclusion& conclusion) {
  const std::int64_t rows = element_count(plan.row_shape);
  // Eight loads in turn take about as long as a second launch, which one block does without.
  const std::int64_t blocks =
      rows <= 8 * threads ? 1 : std::min(rows / (2 * threads), Workspace::most_target_blocks);
  const Tallies tallies{conclusion.wanted(), scratch, blocks};
  queue.launch(tally_targets_kernel, {blocks, threads, shared_bytes},
               {{tallies, conclusion}, Targets(plan), rows});
  if (blocks > 1) conclude(queue, tallies, conclusion);
}

}  // namespace samedice::cuda
