// What a fused call keeps in the caller's workspace.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "plan/linear_cross_entropy.h"

namespace samedice::cuda {

// The power of two by which f16 gradients of the logits are multiplied, lest they underflow.
struct GradientScale {
  float up, down;
  float change;  // `up` over that of the chunk before
};

// It depends on the layouts alone, before the shift and the padding are cut off them, so that a
// caller can ask for its size without the options.
struct LinearWorkspace {
  // More rows than this make the products no faster.
  static constexpr std::int64_t most_chunk_rows = 8192;
  // Tensor cores work on tiles of rows, and fetch 16 bytes at a time.
  static constexpr std::int64_t tile_rows = 128;
  static std::int64_t pitch(std::int64_t length) { return (length + 7) / 8 * 8; }

  LinearWorkspace(const LinearLogits& layer, DType target, const LinearGradients& grad)
      : sum_type(plan::sum_type(layer)),
        operand_type(sum_type == DType::f32 && layer.input.dtype == layer.weight.dtype
                         ? layer.input.dtype
                         : sum_type),
        copies_weight(!plan::is_row_major(layer.weight, operand_type)),
        copies_weight_sums(grad.weight && !plan::is_row_major(*grad.weight, sum_type)) {
    const std::int64_t rows = element_count(layer.input.shape.without(layer.input.rank() - 1));
    const std::int64_t classes = layer.weight.shape[0];
    const std::int64_t width = pitch(layer.weight.shape[1]);
    const std::int64_t sum = size_of(sum_type), operand = size_of(operand_type);
    const std::int64_t logits_row = pitch(classes) * sum;
    const std::int64_t narrowed_row = operand < sum ? pitch(classes) * operand : 0;
    const std::int64_t target_row = is_floating(target) ? logits_row : 8;
    const std::int64_t row_bytes = logits_row + narrowed_row + target_row + width * (operand + sum);
    chunk_rows = std::clamp<std::int64_t>(
        layer.memory_budget / std::max<std::int64_t>(row_bytes, 1), 1, most_chunk_rows);
    if (chunk_rows > tile_rows) chunk_rows -= chunk_rows % tile_rows;
    chunk_rows = std::min(chunk_rows, rows);

    unfused_bytes =
        std::max(cuda_workspace_bytes(chunk_rows, classes), cuda_workspace_bytes(rows, 0));
    unfused = take(unfused_bytes);
    totals = take(sizeof(TargetTotals));
    any_class = take(sizeof(std::int64_t));
    summaries = take(rows * std::int64_t{sizeof(RowSummary)});
    targets = take(chunk_rows * target_row);
    upstream = take(chunk_rows * std::int64_t{sizeof(double) * plan::most_upstream});
    hidden = take(chunk_rows * width * operand);
    logits = take(chunk_rows * logits_row);
    weight = take(copies_weight ? classes * width * operand : 0);
    scale = take(sizeof(GradientScale));
    row_maxima = take(chunk_rows * std::int64_t{sizeof(float)});
    narrowed = take(grad.input || grad.weight ? chunk_rows * narrowed_row : 0);
    hidden_grad = take(grad.input ? chunk_rows * width * sum : 0);
    weight_sums = take(copies_weight_sums ? classes * width * sum : 0);
    bias_sums = take(grad.bias ? classes * std::int64_t{sizeof(double)} : 0);
  }

  DType sum_type, operand_type;
  bool copies_weight, copies_weight_sums;
  std::int64_t chunk_rows = 0, unfused_bytes = 0, bytes = 0;
  // In bytes from the start. The first four are the operator's, and the rest the walk's.
  std::int64_t unfused, totals, any_class, summaries;
  std::int64_t targets, upstream, hidden, logits, weight;
  std::int64_t scale, row_maxima, narrowed, hidden_grad, weight_sums, bias_sums;

 private:
  std::int64_t take(std::int64_t count) {
    return std::exchange(bytes, (bytes + count + 255) / 256 * 256);
  }
};

}  // namespace samedice::cuda
