// The one place where threads start.
#pragma once

#include <cstdint>

namespace samedice::cpu {

int max_threads();
void set_threads(int threads);

// How many threads to give `work` units, if a thread needs `grain` of them to be worth waking.
int threads_for(std::int64_t work, std::int64_t grain);

enum class Schedule {
  even,     // one range a thread, which keeps its share in its cache from call to call
  dynamic,  // smaller ranges on demand, for work of uneven cost
};

using RangeBody = void (*)(const void* context, int worker, std::int64_t begin, std::int64_t end);
void run_parallel(std::int64_t count, int threads, Schedule schedule, RangeBody body,
                  const void* context);

// Calls body(worker, begin, end) on ranges that cover [0, count), with worker below `threads`.
// The body must not throw, so allocate before calling.
template <class Body>
void parallel_for(std::int64_t count, int threads, Schedule schedule, const Body& body) {
  if (count <= 0) return;
  if (threads <= 1 || count == 1) return body(0, std::int64_t{0}, count);
  run_parallel(
      count, threads, schedule,
      [](const void* context, int worker, std::int64_t begin, std::int64_t end) {
        (*static_cast<const Body*>(context))(worker, begin, end);
      },
      &body);
}

}  // namespace samedice::cpu
