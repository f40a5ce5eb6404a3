// How weights and random numbers choose a class. docs/random-streams.md is the definition; the
// portable results are frozen.
#pragma once

#include <cstdint>

#include "math/convert.h"
#include "math/portable_stream.h"
#include "math/random.h"

namespace samedice::math {

template <class Real>
SAMEDICE_INLINE bool is_weight(Real weight) {
  return weight >= 0 && weight - weight == 0;  // NOLINT(misc-redundant-expression): finite
}

template <class T>
SAMEDICE_INLINE auto rounded_to(double x) {
  return widen(narrow<T>(static_cast<decltype(widen(T{}))>(x)));
}

// ---- Without replacement: a race, in which each class's weight is divided by exponential noise

// A power of two that keeps the portable scores of a row within range, without changing their
// order.
template <class Real>
SAMEDICE_INLINE Real race_scale(double largest) {
  return static_cast<Real>(largest > 0x1p64 ? 0x1p-64 : largest < 0x1p-32 ? 0x1p96 : 1);
}

// The noise is of the weights' type in a GPU's profile, and else of at least f32. So is the score.
template <class Noise, class Real>
SAMEDICE_INLINE Real race_score(Real weight, Real scale, Noise noise) {
  const Real score = widen(narrow<Noise>(static_cast<Real>(weight * scale / widen(noise))));
  return weight > 0 ? score : -1;
}

struct Runner {
  double score;
  std::int64_t index;

  SAMEDICE_INLINE bool beats(const Runner& other) const {
    return score > other.score || (score == other.score && index < other.index);
  }
};

// ---- With replacement: a search in running sums. They are integers, so their order is free.

struct Units {
  double largest;  // of the row's weights
  double most;     // 2^62 over the class count rounded up to a power of two, so no sum overflows

  SAMEDICE_INLINE std::uint64_t of(double weight) const {
    return static_cast<std::uint64_t>(weight / largest * most);
  }
  // PyTorch first divides each weight by their sum, in their type. `total` is the sum of of().
  template <class T>
  SAMEDICE_INLINE std::uint64_t grid_share(double weight, std::uint64_t total) const {
    const double share = weight / largest * (most / static_cast<double>(total));
    return static_cast<std::uint64_t>(static_cast<double>(rounded_to<T>(share)) * 0x1p61);
  }
};

// The first class at which reached(sum) holds, or else the last; then down to one with any weight.
template <class SumAt, class Reached>
SAMEDICE_INLINE std::int64_t search_sums(std::int64_t classes, SumAt sum_at, Reached reached) {
  const auto first = [&](auto holds) {
    std::int64_t low = 0;
    for (std::int64_t high = classes - 1; low < high;) {
      const std::int64_t middle = (low + high) >> 1;
      holds(sum_at(middle)) ? high = middle : low = middle + 1;
    }
    return low;
  };
  const std::uint64_t found = sum_at(first([&](auto sum) { return sum > 0 && reached(sum); }));
  return first([&](std::uint64_t sum) { return sum >= found; });
}

// Where one call's samples are in the random stream.
struct Replacement {
  bool portable;
  int rounds;
  std::int64_t first_row, samples;

  static constexpr std::uint32_t grid_rows = 65535;

  template <class T, class SumAt>
  SAMEDICE_INLINE std::int64_t pick(std::uint64_t seed, std::uint64_t offset, std::int64_t row,
                                    std::int64_t sample, std::int64_t classes, SumAt sum_at) const {
    row += first_row;
    if (portable) {
      const Block block =
          PortableStream{seed, offset, rounds}.block(Use::replacement, row * samples + sample);
      const std::uint64_t mark =
          portable_integer(block.w[0], block.w[1], block.w[2], sum_at(classes - 1));
      return search_sums(classes, sum_at, [=](std::uint64_t sum) { return sum > mark; });
    }
    const auto number = static_cast<std::uint32_t>(row);
    const std::int64_t thread = number % grid_rows * ((samples + 127) >> 7 << 7) + sample;
    const Block block = GridStream{seed, offset, 0, 1}.block(thread, number / grid_rows);
    const double mark = rounded_to<T>(grid_uniform(block.w[0]));
    return search_sums(classes, sum_at, [=](std::uint64_t sum) {
      return rounded_to<T>(static_cast<double>(sum) * 0x1p-61) >= mark;
    });
  }
};

}  // namespace samedice::math
