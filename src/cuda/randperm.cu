#include "cuda/back_end.h"
#include "cuda/draws.h"
#include "cuda/sort.h"
#include "math/randperm.h"

namespace samedice::cuda {
namespace {

constexpr int threads = 256;

struct Ties {
  Pairs pairs;
  Seeding seeding;
};

// The thread at the start of a run of equal keys shuffles it.
SAMEDICE_KERNEL(threads, 4) void ties_kernel(SAMEDICE_CONSTANT Ties ties) {
  const std::int64_t start = std::int64_t{block_index()} * threads + thread_index();
  if (start >= ties.pairs.length) return;
  const std::uint64_t* keys = ties.pairs.keys + start;
  std::int64_t* run = ties.pairs.indices + start;
  const Seeding seeding = ties.seeding.current();
  if (seeding.splits_a_block()) return store(run, std::int64_t{-1});
  if (start > 0 && load(keys - 1) == load(keys)) return;
  std::uint32_t size = 1;
  while (start + size < ties.pairs.length && load(keys + size) == load(keys)) ++size;
  math::shuffle_ties({seeding.seed, seeding.offset, 0, 1}, start, size, [=](auto a, auto b) {
    const std::int64_t held = load(run + a);
    store(run + a, load(run + b));
    store(run + b, held);
  });
}

}  // namespace

void randperm(const plan::Randperm& plan, const Cuda& where) {
  const Queue queue(where);
  const std::int64_t n = plan.out.size();
  auto* const memory = reinterpret_cast<std::int64_t*>(where.workspace.data());
  const Pairs pairs{reinterpret_cast<std::uint64_t*>(memory), memory + n, 1, n};
  plan::Random keys = plan.keys;
  keys.out.data = pairs.keys;
  random(keys, where);
  sort_rows(queue, pairs);
  if (plan.ties_offset) {
    queue.launch(ties_kernel, {math::ceil_div<std::int64_t>(n, threads), threads},
                 Ties{pairs, {keys.seed, *plan.ties_offset, where.random_state}});
  }
  cuda::copy({pairs.indices, {n}}, plan.out, where);
}

}  // namespace samedice::cuda
