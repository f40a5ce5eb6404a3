#include "speed_table.h"

#include <samedice/samedice.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <functional>
#include <vector>

#include "plain_copy.h"

namespace example {

void print_speed_table() {
  namespace sd = samedice;
  constexpr std::int64_t rows = 512;
  constexpr std::int64_t classes = 32000;
  std::vector<float> input(rows * classes), output(rows * classes);
  std::vector<std::int64_t> targets(rows);
  std::vector<std::uint8_t> mask(sd::dropout_mask_bytes({rows, classes}));
  const sd::View in(input.data(), {rows, classes});
  const sd::View out(output.data(), {rows, classes});
  const sd::View target(targets.data(), {rows});
  sd::philox(in);

  const auto nanoseconds = [](int threads, const std::function<void()>& work) {
    sd::set_threads(threads);
    std::chrono::duration<double, std::nano> best = std::chrono::hours(1);
    for (int repeat = 0; repeat < 7; ++repeat) {
      const auto start = std::chrono::steady_clock::now();
      work();
      best = std::min<decltype(best)>(best, std::chrono::steady_clock::now() - start);
    }
    return best.count() / (rows * classes);
  };
  const int threads = sd::info().threads;
  const double copy =
      nanoseconds(1, [&] { sd::bench::plain_copy(in.data, out.data, 4 * rows * classes); });
  std::printf("\nns for each element of 512 x 32000 float32    1 thread  x a copy  %2d threads\n",
              threads);
  std::printf("%-44s %9.3f\n", "a copy", copy);
  const auto row = [&](const char* name, const std::function<void()>& work) {
    const double one = nanoseconds(1, work);
    std::printf("%-44s %9.3f %9.2f %11.3f\n", name, one, one / copy, nanoseconds(threads, work));
  };
  row("Philox-10", [&] { sd::philox(out); });
  row("dropout with its mask", [&] { sd::dropout(in, out, mask, {.p = 0.1}); });
  row("dropout backward", [&] { sd::dropout_backward(in, mask, out, {.p = 0.1}); });
  row("cross-entropy", [&] { sd::cross_entropy(in, target); });
  row("cross-entropy with its gradient", [&] { sd::cross_entropy(in, target, {.grad = out}); });
}

}  // namespace example
