#pragma once

#include <cstdint>

#include "cpu/axes.h"
#include "samedice/view.h"

namespace samedice::cpu {

// Converts, if the types differ.
void copy(const ConstView& input, const View& out);

// `count` elements of `bytes` each; the strides count elements.
void copy_run(const void* from, std::int64_t from_stride, void* to, std::int64_t to_stride,
              std::int64_t count, std::int64_t bytes);

// Copies what fits the cache, in any permutation. `axes` walks the source, then the destination.
void copy_box(const void* from, void* to, Axes<2> axes, std::int64_t bytes);

}  // namespace samedice::cpu
