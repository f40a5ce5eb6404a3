// A bitonic sort whose comparisons all point one way, so that a row needs no padding.
#include <bit>

#include "cuda/sort.h"
#include "cuda/strided.h"

namespace samedice::cuda {
namespace {

constexpr int most_threads_log = 9;

// Stage s merges runs of 2^s, in steps s down to 0. Step t compares places up to 2^(t + 1) apart.
struct Steps {
  Pairs pairs;
  Divisor blocks_per_row;
  int first_stage, last_stage, first_step, last_step;
};

SAMEDICE_KERNEL(1 << most_threads_log, 2) void sort_kernel(SAMEDICE_CONSTANT Steps steps) {
  const std::int64_t row = steps.blocks_per_row.quotient(block_index());
  const std::int64_t block = block_index() - row * steps.blocks_per_row.value();
  const std::int64_t pair = block * block_threads() + thread_index();
  const std::int64_t length = steps.pairs.length;
  std::uint64_t* const keys = steps.pairs.keys + row * length;
  std::int64_t* const indices = steps.pairs.indices + row * length;
  for (int k = 0; k < 2 && steps.first_stage == 0; ++k) {
    if (2 * pair + k < length) store(indices + 2 * pair + k, 2 * pair + k);
  }
  for (int stage = steps.first_stage; stage <= steps.last_stage; ++stage) {
    for (int step = stage < steps.first_step ? stage : steps.first_step; step >= steps.last_step;
         --step) {
      const std::int64_t span = std::int64_t{1} << step;
      const std::int64_t low = 2 * pair - (pair & (span - 1));
      const std::int64_t high = low ^ (step == stage ? 2 * span - 1 : span);
      if (high < length) {
        const std::uint64_t a = load(keys + low), b = load(keys + high);
        const std::int64_t i = load(indices + low), j = load(indices + high);
        if (a > b || (a == b && i > j)) {
          store(keys + low, b);
          store(keys + high, a);
          store(indices + low, j);
          store(indices + high, i);
        }
      }
      sync_block();
    }
  }
}

}  // namespace

void sort_rows(const Queue& queue, const Pairs& pairs) {
  const int last_stage = static_cast<int>(std::bit_width<std::uint64_t>((pairs.length - 1) >> 1));
  // Steps up to this one stay within a block, and so share a launch.
  const int local = std::clamp(last_stage, 5, most_threads_log);
  const std::int64_t blocks = std::int64_t{1} << std::max(last_stage - local, 0);
  const auto launch = [&](int first, int last, int first_step, int last_step) {
    queue.launch(sort_kernel, {pairs.rows * blocks, 1 << local},
                 Steps{pairs, Divisor(blocks), first, last, first_step, last_step});
  };
  launch(0, std::min(local, last_stage), local, 0);
  for (int stage = local + 1; stage <= last_stage; ++stage) {
    for (int step = stage; step > local; --step) launch(stage, stage, step, step);
    launch(stage, stage, local, 0);
  }
}

}  // namespace samedice::cuda
