// Cuts tensors whose axes lie in different orders into boxes that fit the cache. A box is staged
// in one tensor's order, and then moved in another's.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>

#include "cpu/axes.h"
#include "math/inline.h"

namespace samedice::cpu {

using Extents = std::array<std::int64_t, max_rank>;

// Tensor t's axis of least stride among those that `extents` does not cover, or -1.
template <int N>
int next_axis(const Axes<N>& axes, int t, const Extents& extents = {}) {
  int best = -1;
  for (int k = 0; k < axes.rank; ++k) {
    const std::int64_t stride = std::abs(axes.axis[k].strides[t]);
    if (stride == 0 || extents[k] == axes.axis[k].size) continue;
    if (best < 0 || stride <= std::abs(axes.axis[best].strides[t])) best = k;
  }
  return best;
}

// A box of at most `capacity` elements, with runs of like length in tensors a and b.
template <int N>
Extents balanced_extents(const Axes<N>& axes, int a, int b, std::int64_t capacity) {
  Extents extents;
  extents.fill(1);
  for (std::int64_t count = 1; 2 * count <= capacity; std::swap(a, b)) {
    int k = next_axis(axes, a, extents);
    if (k < 0) k = next_axis(axes, b, extents);
    if (k < 0) break;
    count /= extents[k];
    extents[k] = std::min(2 * extents[k], axes.axis[k].size);
    count *= extents[k];
  }
  return extents;
}

template <int N>
struct Box {
  Offsets<N> corner{};
  Extents extents{};
  // The N tensors, and then the staged box: dense in the first one's order, which is the walk's.
  // It is broadcast where the first one is.
  Axes<N + 1> axes;
};

template <int N>
class Boxes {
 public:
  Boxes(const Axes<N>& whole, const Extents& extents) : whole_(whole), extents_(extents) {}

  std::int64_t count() const {
    std::int64_t product = 1;
    for (int k = 0; k < whole_.rank; ++k) product *= along(k);
    return product;
  }

  Box<N> operator[](std::int64_t index) const {
    Box<N> box;
    for (int k = whole_.rank - 1; k >= 0; index /= along(k--)) {
      const auto& [size, strides] = whole_.axis[k];
      const std::int64_t start = index % along(k) * extents_[k];
      box.extents[k] = std::min(extents_[k], size - start);
      for (int t = 0; t < N; ++t) box.corner[t] += start * strides[t];
      if (box.extents[k] == 1) continue;
      auto& axis = box.axes.axis[box.axes.rank++];
      axis.size = box.extents[k];
      std::copy(strides.begin(), strides.end(), axis.strides.begin());
    }
    if (box.axes.rank == 0) {
      box.axes.axis[box.axes.rank++].size = 1;
      box.axes.axis[0].strides.fill(1);
    }
    box.axes.sort_by(0);
    std::int64_t step = 1;
    for (int k = box.axes.rank - 1; k >= 0; --k) {
      auto& [size, strides] = box.axes.axis[k];
      strides[N] = strides[0] == 0 ? 0 : step;
      if (strides[0] != 0) step *= size;
    }
    return box;
  }

 private:
  std::int64_t along(int k) const { return math::ceil_div(whole_.axis[k].size, extents_[k]); }

  Axes<N> whole_;
  Extents extents_;
};

}  // namespace samedice::cpu
