#include "cpu/multinomial.h"

#include <algorithm>
#include <span>
#include <vector>

#include "cpu/parallel.h"
#include "cpu/random.h"
#include "cpu/vectorized.h"
#include "math/elementary.h"

namespace samedice::cpu {
namespace {

using math::Runner;

// Noise is drawn for this many weights at a time, and never stored whole.
constexpr std::int64_t tile = 3072;
// Scores are looked at one by one only in a group that holds a new leader.
constexpr std::int64_t group = 64;

template <class T>
class Rows {
 public:
  using Real = plan::RealFor<T>;

  explicit Rows(const plan::Multinomial& plan) : plan_(plan) {}

  const T* row(std::int64_t r) const {
    return static_cast<const T*>(plan_.weights.data) + r * plan_.weights.strides[0];
  }
  std::int64_t& out(std::int64_t r, std::int64_t sample) const {
    const Dims& strides = plan_.out.strides;
    return static_cast<std::int64_t*>(plan_.out.data)[r * strides[0] + sample * strides[1]];
  }

  // Calls body(weight), where weight(c) is the row's. Only a constant stride vectorises.
  template <class Body>
  void with_weights(std::int64_t r, const Body& body) const {
    const T* first = row(r);
    const std::int64_t stride = plan_.weights.strides[1];
    if (stride != 1) return body([=](std::int64_t c) { return math::widen(first[c * stride]); });
    vectorized(plan_.classes(),
               [&] { body([=](std::int64_t c) { return math::widen(first[c]); }); });
  }

  // The largest weight, or else a bad one. As unsigned integers, bad ones are larger than all.
  Real largest(std::int64_t r) const {
    using Bits = math::BitsOf<Real>;
    Bits found = 0;
    with_weights(r, [&found, classes = plan_.classes()](auto weight) {
      Bits most = 0;
      for (std::int64_t c = 0; c < classes; ++c) {
        const auto bits = math::bit_cast<Bits>(weight(c) + 0);  // which makes -0 into 0
        most = bits > most ? bits : most;
      }
      found = most;
    });
    return math::bit_cast<Real>(found);
  }

  template <class Noise>
  void race(std::int64_t begin, std::int64_t end, const Real* largest, Runner* leaders) const {
    const std::int64_t classes = plan_.classes();
    const std::int64_t width = std::min(classes, tile);
    alignas(64) Noise noise[tile];
    for (std::int64_t first_row = begin; first_row < end; first_row += tile / width) {
      const std::int64_t rows = std::min(tile / width, end - first_row);
      // Several rows share a tile only if each fits in it, so one heap of leaders is enough.
      for (std::int64_t first = 0; first < classes; first += width) {
        const std::int64_t count = std::min(width, classes - first);
        random_block(plan_.noise, {first_row, first}, {rows, count}, noise);
        for (std::int64_t r = first_row; r < first_row + rows; ++r) {
          const Real scale = plan_.replacement.portable ? math::race_scale<Real>(largest[r]) : 1;
          run_tile(r, first, count, scale, noise + (r - first_row) * count,
                   {leaders, static_cast<std::size_t>(plan_.samples())});
        }
      }
    }
  }

  void search(std::int64_t r, Real largest, std::uint64_t* sums) const {
    const math::Units units{largest, plan_.most_units};
    const std::int64_t classes = plan_.classes();
    const auto sum_up = [&](auto units_of) {
      std::uint64_t sum = 0;
      for (std::int64_t c = 0; c < classes; ++c) {
        sums[c] = sum += units_of(math::widen(row(r)[c * plan_.weights.strides[1]]));
      }
      return sum;
    };
    const std::uint64_t total = sum_up([&](double weight) { return units.of(weight); });
    if (!plan_.replacement.portable) {
      sum_up([&](double weight) { return units.grid_share<T>(weight, total); });
    }
    for (std::int64_t s = 0; s < plan_.samples(); ++s) {
      out(r, s) = plan_.replacement.pick<T>(plan_.noise.seed, plan_.noise.offset, r, s, classes,
                                            [=](std::int64_t c) { return sums[c]; });
    }
  }

 private:
  // `leaders` is a heap with the weakest on top.
  template <class Noise>
  void run_tile(std::int64_t r, std::int64_t first, std::int64_t count, Real scale,
                const Noise* noise, std::span<Runner> leaders) const {
    const auto ahead = [](const Runner& a, const Runner& b) { return a.beats(b); };
    if (first == 0) std::fill(leaders.begin(), leaders.end(), Runner{-2, 0});
    alignas(64) Real scores[tile];
    with_weights(r, [=, out = &scores[0]](auto weight) {
#pragma omp simd
      for (std::int64_t c = 0; c < count; ++c) {
        out[c] = math::race_score(weight(first + c), scale, noise[c]);
      }
    });
    vectorized(count, [&] {
      for (std::int64_t start = 0; start < count; start += group) {
        const auto weakest = static_cast<Real>(leaders[0].score);
        const std::int64_t stop = std::min(count, start + group);
        int any = 0;
        for (std::int64_t c = start; c < stop; ++c) any |= scores[c] > weakest;
        for (std::int64_t c = start; any != 0 && c < stop; ++c) {
          if (scores[c] <= leaders[0].score) continue;
          std::pop_heap(leaders.begin(), leaders.end(), ahead);
          leaders.back() = {scores[c], first + c};
          std::push_heap(leaders.begin(), leaders.end(), ahead);
        }
      }
    });
    if (first + count < plan_.classes()) return;
    std::sort_heap(leaders.begin(), leaders.end(), ahead);
    for (std::int64_t s = 0; s < plan_.samples(); ++s) out(r, s) = leaders[s].index;
  }

  const plan::Multinomial& plan_;
};

template <class T>
std::optional<BadWeight> multinomial_of(const plan::Multinomial& plan) {
  using Real = plan::RealFor<T>;
  const Rows<T> rows(plan);
  const std::int64_t work = plan.rows() * std::max(plan.classes(), plan.samples());
  const int threads =
      static_cast<int>(std::min<std::int64_t>(threads_for(work, 1 << 13), plan.rows()));
  const auto each_range = [&](const auto& body) {
    parallel_for(plan.rows(), threads, Schedule::even, body);
  };

  std::vector<Real> largest(plan.rows());
  each_range([&](int, std::int64_t begin, std::int64_t end) {
    for (std::int64_t r = begin; r < end; ++r) largest[r] = rows.largest(r);
  });
  for (std::int64_t r = 0; r < plan.rows(); ++r) {
    if (largest[r] == 0 || !math::is_weight(largest[r])) return BadWeight{r, largest[r]};
  }

  if (plan.searches) {
    std::vector<std::uint64_t> sums(threads * plan.classes());
    each_range([&](int worker, std::int64_t begin, std::int64_t end) {
      for (std::int64_t r = begin; r < end; ++r) {
        rows.search(r, largest[r], &sums[worker * plan.classes()]);
      }
    });
    return std::nullopt;
  }
  const std::int64_t room = plan.samples() + 8;  // keeps the threads' cache lines apart
  std::vector<Runner> leaders(threads * room);
  each_range([&](int worker, std::int64_t begin, std::int64_t end) {
    Runner* own = &leaders[worker * room];
    // NOLINTNEXTLINE(bugprone-branch-clone): the same only where T is Real
    plan.replacement.portable ? rows.template race<Real>(begin, end, largest.data(), own)
                              : rows.template race<T>(begin, end, largest.data(), own);
  });
  return std::nullopt;
}

}  // namespace

std::optional<BadWeight> multinomial(const plan::Multinomial& plan) {
  active_isa();  // which may throw, but not on a worker
  return plan::visit_floating(plan.weights.dtype,
                              [&]<class T>(T) { return multinomial_of<T>(plan); });
}

}  // namespace samedice::cpu
