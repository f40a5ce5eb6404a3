// All that the blocks of one launch over the logits are told.
#pragma once

#include <cstdint>

#include "cuda/row_operator.h"
#include "cuda/softmax_order.h"

namespace samedice::cuda {

// z = cap * tanh(factor * x), or factor * x when cap is 0.
template <class Real>
struct Transform {
  Real factor, cap;
};

struct SoftmaxPass {
  SoftmaxLayout layout;
  Divisor parts;
  Targets targets;
  RowOperator op;
  Tallies tallies{};

  // Indexed by RowTensor. An absent one has no data.
  void* data[4]{};
  TileOrder order[4]{};
  Walk<4> rows{};
  DType probability_dtype;

  std::int64_t first_class;
  double logit_scale;
  // The transform, in each precision, so that no kernel converts it.
  Transform<float> transform;
  Transform<double> transform_f64;
  double smoothing, per_class;
  double spread_unit;  // times a class's mass gives the spread target; 0 if there is none
  bool weighted;       // the masses are the class weights
  bool every_row, entropy, argmax, normalized;

  const RowSummary* given;               // the logits are then not summarised
  RowSummary* summaries;                 // one for each row
  RowSummary* part_summaries = nullptr;  // one for each block, which then does nothing else
  bool clustered = false;                // a row's parts are one cluster, and meet on chip
  bool publishes = false;                // a row has results, a summary or tallies to store
};

}  // namespace samedice::cuda
