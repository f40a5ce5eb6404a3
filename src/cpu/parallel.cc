#include "cpu/parallel.h"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>

#include "cpu/exact_arithmetic.h"

namespace samedice::cpu {
namespace {

// libgomp waits for ever on threads that a fork did not copy, so a child stays serial.
std::atomic<bool> forked{false};
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] { forked = true; });

thread_local int chosen_threads = 0;  // 0 follows OpenMP

}  // namespace

int max_threads() {
  if (forked.load(std::memory_order_relaxed) || omp_in_parallel()) return 1;
  return chosen_threads != 0 ? chosen_threads : omp_get_max_threads();
}

void set_threads(int threads) { chosen_threads = threads; }

int threads_for(std::int64_t work, std::int64_t grain) {
  if (work < 2 * grain) return 1;
  return static_cast<int>(std::min<std::int64_t>(work / grain, max_threads()));
}

void run_parallel(std::int64_t count, int threads, Schedule schedule, RangeBody body,
                  const void* context) {
  const std::int64_t pieces =
      std::min<std::int64_t>(count, schedule == Schedule::even ? threads : 8 * threads);
  const auto start = [&](std::int64_t piece) {
    return piece * (count / pieces) + std::min(piece, count % pieces);
  };
  std::atomic<std::int64_t> taken{0};
  // Always the whole team: libgomp ends and restarts threads when a team's size changes, and the
  // pool is shared with the caller's framework.
#pragma omp parallel num_threads(max_threads())
  {
    const ExactArithmetic exact;
    const int worker = omp_get_thread_num();
    const int workers = std::min(threads, omp_get_num_threads());
    for (std::int64_t piece = worker; worker < workers && piece < pieces;
         piece = workers + taken++) {
      body(context, worker, start(piece), start(piece + 1));
    }
  }
}

}  // namespace samedice::cpu
