#pragma once

#include <cstdint>

#include "samedice/view.h"

namespace samedice::plan {

// Element (i, j, ...) has number first + i * strides[0] + j * strides[1] + ... of a random stream.
// A shard moves `first`; a GPU's memory order permutes the strides; a shared axis has stride 0.
struct Positions {
  std::int64_t first = 0;
  Dims strides;
};

// Row-major positions in `shape`, with stride 0 wherever its size is 1, so that they broadcast.
inline Positions broadcast_positions(const Dims& shape) {
  Positions positions{0, row_major_strides(shape)};
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) positions.strides[axis] = 0;
  }
  return positions;
}

}  // namespace samedice::plan
