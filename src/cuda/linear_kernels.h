// The steps of the fused loss between its matrix products. A "chunk" here is a matrix in the
// workspace, whose rows start at multiples of 8 elements.
#pragma once

#include <cstdint>

#include "cuda/linear_workspace.h"
#include "cuda/queue.h"

namespace samedice::cuda {

// A floating tensor seen as rows along its last axis, from row `first` on.
template <class Void>
struct RowsOf {
  BasicView<Void> view;
  std::int64_t first = 0;
};

struct MoveOptions {
  // If set, a row whose target is ignore_index becomes 0, whatever it held.
  const std::int64_t* targets = nullptr;
  std::int64_t ignore_index = 0;
  const float* factor = nullptr;  // in device memory
};

// Converts `count` rows. `to` may be the very same as `from`.
void move_rows(const Queue& queue, const RowsOf<const void>& from, const RowsOf<void>& to,
               std::int64_t count, const MoveOptions& options = {});

// Index targets of any type and strides.
void gather_targets(const Queue& queue, const ConstView& target, std::int64_t first,
                    std::int64_t count, std::int64_t* to);

// Adds each column of a chunk to its sum, or if `first` starts the sums.
void sum_columns(const Queue& queue, const ConstView& chunk, double* sums, bool first);

// Lowers `scale` until the f32 chunk fits f16, or if `first` sets it to the most that does.
void fit_scale(const Queue& queue, const ConstView& chunk, float* row_maxima, GradientScale* scale,
               bool first);

// An f32 chunk into a 16-bit one, times *factor if that is set.
void narrow_chunk(const Queue& queue, const ConstView& chunk, const View& to, const float* factor);

}  // namespace samedice::cuda
