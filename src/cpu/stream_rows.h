// Walks tensors in rows whose elements are neighbours in the first of them, the random stream.
#pragma once

#include <algorithm>
#include <cstdint>

#include "cpu/axes.h"
#include "math/inline.h"

namespace samedice::cpu {

// `count` rows of `length` elements. The first is at `at`, and each is `step` from the last.
template <int N>
struct StreamRows {
  Offsets<N> at;
  std::int64_t length, count;
  Offsets<N> step;

  void skip(std::int64_t rows) {
    count -= rows;
    for (int t = 0; t < N; ++t) at[t] += rows * step[t];
  }
};

// Calls visit(rows) for rows that cover elements [begin, end) of the walk, in order.
template <int N, class Visit>
void for_each_stream_rows(const Axes<N>& axes, std::int64_t begin, std::int64_t end,
                          const Visit& visit) {
  const std::int64_t length = axes.inner().strides[0] == 1 ? axes.inner().size : 1;
  Axes<N> outer = axes;
  if (length > 1) --outer.rank;
  const auto part_of_a_row = [&](std::int64_t from, std::int64_t to) {
    if (from < to) visit(StreamRows<N>{axes.offsets(from), to - from, 1, {}});
  };
  if (outer.rank == 0) return part_of_a_row(begin, end);
  const std::int64_t first = math::ceil_div(begin, length);
  const std::int64_t last = std::max(first, end / length);
  part_of_a_row(begin, std::min(end, first * length));
  outer.for_each_run(first, last - first, [&](auto at, auto, std::int64_t count) {
    visit(StreamRows<N>{at, length, count, outer.inner().strides});
  });
  part_of_a_row(last * length, end);
}

}  // namespace samedice::cpu
