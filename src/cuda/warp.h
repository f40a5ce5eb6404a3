// Reductions over the lanes of a warp, in a fixed order.
#pragma once

#include "cuda/packet.h"

namespace samedice::cuda {

// Over each aligned group of `lanes`, a power of two. Every lane of the warp must call it.
template <class T, class Combine>
SAMEDICE_DEVICE T reduce_lanes(T value, int lanes, Combine combine) {
  for (int distance = 1; distance < lanes; distance *= 2)
    value = combine(value, shuffle_xor(value, distance));
  return value;
}

template <class T>
SAMEDICE_DEVICE T sum_lanes(T value, int lanes) {
  return reduce_lanes(value, lanes, [](T a, T b) { return a + b; });
}

}  // namespace samedice::cuda
