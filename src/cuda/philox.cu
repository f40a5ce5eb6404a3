#include "cuda/back_end.h"
#include "cuda/fill.h"

namespace samedice::cuda {
namespace {

struct Philox {
  Fill fill;
  std::uint64_t key;
  math::Counter first;
  int rounds;
  bool floats;
};

SAMEDICE_KERNEL(Tiling::most_threads, 8)
void philox_kernel(SAMEDICE_CONSTANT Philox call) {
  const Fill& fill = call.fill;
  const Tiling::Tile tile = fill.tiling.tile();
  std::byte* const memory = warp_memory(fill.out.slot_end());
  fill.in_order(tile, fill.out.tile(memory), [&](std::uint64_t index) {
    const math::Block block = philox_block(call.key, call.first.plus(index), call.rounds);
    if (!call.floats) return four([&](int i) { return block.w[i]; });
    return four([&](int i) { return math::bit_cast<std::uint32_t>(math::unit_float(block.w[i])); });
  });
  flush(fill.out, fill.tiling.piece(tile), memory);
}

}  // namespace

void philox(const plan::Philox& plan, const Cuda& where) {
  const Queue queue(where);
  if (plan.out.size() == 0) return;
  plan::Axes<2> walk(plan.out.shape, {&plan.positions.strides, &plan.out.strides});
  walk.sort_by(1);
  const Philox call{Fill(walk, plan.positions.first, 0, plan.out), plan.key, plan.first,
                    plan.rounds, plan.out.dtype == DType::f32};
  queue.launch(philox_kernel, call.fill.tiling.grid(call.fill.out.slot_end()), call);
}

}  // namespace samedice::cuda
