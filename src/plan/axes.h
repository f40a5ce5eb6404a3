// Walks N strided tensors of one shape together, in runs along the innermost axis.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>

#include "samedice/view.h"

namespace samedice::plan {

template <int N>
using Offsets = std::array<std::int64_t, N>;

// Outermost first. There is always at least one axis, and none of size 1 unless it is alone.
template <int N>
struct Axes {
  struct Axis {
    std::int64_t size;
    Offsets<N> strides;
  };
  std::array<Axis, max_rank> axis;
  int rank = 0;

  Axes() = default;
  Axes(const Dims& shape, const std::array<const Dims*, N>& strides) {
    for (int k = 0; k < shape.size(); ++k) {
      if (shape[k] == 1) continue;
      axis[rank].size = shape[k];
      for (int t = 0; t < N; ++t) axis[rank].strides[t] = (*strides[t])[k];
      ++rank;
    }
    if (rank == 0) {
      axis[rank++].size = 1;
      axis[0].strides.fill(1);
    }
  }

  const Axis& inner() const { return axis[rank - 1]; }

  std::int64_t count() const {
    std::int64_t product = 1;
    for (int k = 0; k < rank; ++k) product *= axis[k].size;
    return product;
  }

  // Puts the axes in tensor t's memory order. Returns whether any moved.
  bool sort_by(int t) {
    bool moved = false;
    for (int k = 1; k < rank; ++k) {
      for (int j = k; j > 0 && std::abs(axis[j - 1].strides[t]) < std::abs(axis[j].strides[t]);
           --j) {
        std::swap(axis[j - 1], axis[j]);
        moved = true;
      }
    }
    return moved;
  }

  // The same walk for the chosen tensors alone, with neighbouring axes joined where all allow it.
  template <int... Chosen>
  Axes<sizeof...(Chosen)> joined() const {
    Axes<sizeof...(Chosen)> result;
    for (int k = 0; k < rank; ++k) {
      const Offsets<sizeof...(Chosen)> strides{axis[k].strides[Chosen]...};
      const Offsets<sizeof...(Chosen)> spans{(axis[k].strides[Chosen] * axis[k].size)...};
      if (result.rank > 0 && result.inner().strides == spans) {
        result.axis[result.rank - 1] = {result.inner().size * axis[k].size, strides};
      } else {
        result.axis[result.rank++] = {axis[k].size, strides};
      }
    }
    return result;
  }

  // Of element `index` of the walk, in each tensor.
  Offsets<N> offsets(std::int64_t index) const {
    Offsets<N> result{};
    for (int k = rank - 1; k >= 0; --k) {
      const std::int64_t place = k > 0 ? index % axis[k].size : index;
      for (int t = 0; t < N; ++t) result[t] += place * axis[k].strides[t];
      if (k > 0) index /= axis[k].size;
    }
    return result;
  }

  // Calls visit(offsets, done, length) for each run in elements [begin, begin + count) of the walk;
  // `done` counts the elements of earlier runs.
  template <class Visit>
  void for_each_run(std::int64_t begin, std::int64_t count, Visit&& visit) const {
    if (count <= 0) return;
    if (rank == 1) return visit(offsets(begin), std::int64_t{0}, count);
    std::array<std::int64_t, max_rank> place{};
    Offsets<N> at{};
    const auto move = [&](int k, std::int64_t steps) {
      place[k] += steps;
      for (int t = 0; t < N; ++t) at[t] += steps * axis[k].strides[t];
    };
    for (int k = rank - 1; k > 0; begin /= axis[k--].size) move(k, begin % axis[k].size);
    move(0, begin);
    for (std::int64_t done = 0;;) {
      const std::int64_t length = std::min(count - done, inner().size - place[rank - 1]);
      visit(at, done, length);
      if ((done += length) == count) return;
      int k = rank - 1;
      do {
        move(k, -place[k]);
        --k;
      } while (place[k] + 1 == axis[k].size);
      move(k, 1);
    }
  }
};

// The address of the element at `offset` from a view's first.
inline const void* element(const ConstView& view, std::int64_t offset) {
  return static_cast<const char*>(view.data) + offset * size_of(view.dtype);
}
inline void* element(const View& view, std::int64_t offset) {
  return static_cast<char*>(view.data) + offset * size_of(view.dtype);
}

}  // namespace samedice::plan
