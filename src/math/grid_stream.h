// How PyTorch's CUDA kernels deal Philox words to elements: by the launch grid, so by the GPU.
#pragma once

#include <cstdint>

#include "math/philox.h"

namespace samedice::math {

// The threads launched for n elements.
SAMEDICE_INLINE std::int64_t grid_threads(std::int64_t n, int sm_count, int threads_per_sm) {
  constexpr std::int64_t block = 256;
  const std::int64_t resident = sm_count * (threads_per_sm / block);
  const std::int64_t needed = n > 0 ? ceil_div(n, block) : 1;
  return block * (needed < resident ? needed : resident);
}

// How far a call moves the offset, when one block serves `per_block` elements.
SAMEDICE_INLINE std::uint64_t grid_increment(std::int64_t n, std::int64_t threads, int per_block) {
  return 4 * static_cast<std::uint64_t>(ceil_div(n, per_block * threads));
}

struct GridPlace {
  std::int64_t thread;
  std::int64_t step;  // which of that thread's blocks
  int word;
};

struct GridStream {
  std::uint64_t seed;
  std::uint64_t offset;
  std::int64_t threads;
  int width;  // consecutive elements that one thread takes: 1, 2, 4 or 8
  // At width 2: whether a block serves two turns, as from PyTorch 2.16, or wastes half its words.
  bool pairs_share = false;

  SAMEDICE_INLINE GridPlace place(std::int64_t i) const {
    return place(i / width % threads, i / width / threads, static_cast<int>(i % width));
  }
  // In each turn, every thread takes `width` elements; `lane` is one of those.
  SAMEDICE_INLINE GridPlace place(std::int64_t thread, std::int64_t turn, int lane) const {
    if (width == 1) return {thread, turn / 4, static_cast<int>(turn % 4)};
    if (width == 2 && pairs_share) return {thread, turn / 2, static_cast<int>(turn % 2 * 2) + lane};
    return {thread, width == 8 ? 2 * turn + lane / 4 : turn, lane % 4};
  }
  // The least increment that passes every block of n elements.
  SAMEDICE_INLINE std::uint64_t reach(std::int64_t n) const {
    if (n == 0) return 0;
    return 4 * static_cast<std::uint64_t>(place(0, (n - 1) / width / threads, width - 1).step + 1);
  }
  // An f64 uniform takes two words, `word` and the next.
  SAMEDICE_INLINE static GridPlace place_f64(std::int64_t thread, std::int64_t turn) {
    return {thread, turn / 2, static_cast<int>(turn % 2 * 2)};
  }
  // The step never carries into the thread's half.
  SAMEDICE_INLINE Counter counter(std::int64_t thread, std::int64_t step) const {
    return {offset / 4 + static_cast<std::uint64_t>(step), static_cast<std::uint64_t>(thread)};
  }
  SAMEDICE_INLINE Block block(std::int64_t thread, std::int64_t step) const {
    return philox(seed, counter(thread, step));
  }
};

// cuRAND's uniform numbers, in (0, 1].
SAMEDICE_INLINE float grid_uniform(std::uint32_t word) {
  return static_cast<float>(word) * 0x1p-32f + 0x1p-33f;
}
SAMEDICE_INLINE double grid_uniform_f64(std::uint32_t a, std::uint32_t b) {
  return static_cast<double>(a ^ std::uint64_t{b} << 21) * 0x1p-53 + 0x1p-54;
}

// A coin flip with one probability, for an f64 tensor.
SAMEDICE_INLINE bool grid_bernoulli_f64(std::uint32_t a, std::uint32_t b, double p) {
  return grid_uniform_f64(a, b) < p;
}

// The L for which grid_uniform(word) < bound exactly when word < L, for a bound of at most 1.
// Rounding makes it differ from bound * 2^32.
SAMEDICE_INLINE std::uint32_t grid_limit(double bound) {
  std::uint32_t low = 0;
  std::uint32_t high = 0xFFFFFFFF;  // its uniform is 1
  while (low < high) {
    const std::uint32_t middle = low + (high - low) / 2;
    if (grid_uniform(middle) < bound) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

}  // namespace samedice::math
