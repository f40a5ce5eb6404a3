// PyTorch fills a tensor of 2 GiB or more in several launches: it halves the tensor until each part
// can be indexed with 32 bits, and each part takes the next offset. All answers here take time
// logarithmic in the size, so that a shard need not visit the parts before it.
#pragma once

#include <cstdint>

#include "math/grid_stream.h"

namespace samedice::math {

// The greatest distance in bytes between two elements of one launch.
inline constexpr std::int64_t launch_reach = (std::int64_t{1} << 31) - 2;

struct GridLaunch {
  std::int64_t begin, end;  // its elements
  std::int64_t threads;
  std::uint64_t offset;
};

struct GridLaunches {
  std::int64_t count;    // elements in all
  std::int64_t longest;  // the most in one launch
  int sm_count, threads_per_sm;
  int per_block;  // elements that one Philox block serves

  SAMEDICE_INLINE bool split() const { return count > longest; }

  // How far the whole call moves the offset.
  SAMEDICE_INLINE std::uint64_t increment() const { return skipped() + used_by(count); }

  SAMEDICE_INLINE GridLaunch at(std::int64_t position, std::uint64_t offset) const {
    std::int64_t begin = 0;
    std::int64_t size = count;
    offset += skipped();
    while (size > longest) {
      const std::int64_t half = size / 2;
      if (position < begin + half) {
        size = half;
      } else {
        offset += used_by(half);
        begin += half;
        size -= half;
      }
    }
    return {begin, begin + size, grid_threads(size, sm_count, threads_per_sm), offset};
  }

  SAMEDICE_INLINE std::uint64_t one_launch(std::int64_t size) const {
    return grid_increment(size, grid_threads(size, sm_count, threads_per_sm), per_block);
  }

 private:
  // PyTorch reserves offsets for a single launch before it finds that it must split.
  SAMEDICE_INLINE std::uint64_t skipped() const { return split() ? one_launch(count) : 0; }

  // Repeated halving leaves parts of two sizes, one apart; the larger may need halving once more.
  SAMEDICE_INLINE std::uint64_t used_by(std::int64_t size) const {
    std::int64_t parts = 1;
    while (size / parts > longest) parts *= 2;
    const std::int64_t small = size / parts;
    const std::int64_t large = small + 1;
    const std::uint64_t each_large = large <= longest
                                         ? one_launch(large)
                                         : one_launch(large / 2) + one_launch(large - large / 2);
    return (parts - size % parts) * one_launch(small) + size % parts * each_large;
  }
};

}  // namespace samedice::math
