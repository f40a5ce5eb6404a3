// One pass over the logits, for any operator that can be written on row summaries: summarise a
// block of rows, let the operator look at them, and write the gradient it asks for while the rows
// are still in cache.
#pragma once

#include <cstdint>

#include "cpu/softmax_kernels.h"
#include "cpu/targets.h"
#include "plan/softmax.h"

namespace samedice::cpu {

struct RowBlock {
  std::int64_t begin;
  std::int64_t count;
  std::int64_t target[panel_rows];  // as Targets::read gives them
  math::Softmax row[panel_rows];    // not set for a row without a class, unless `every_row`
  // For the operator to set, if a gradient is wanted, for each row that is not ignored or bad.
  math::GradientForm form[panel_rows];
};

class RowOperator {
 public:
  struct Needs {
    bool every_row = false;  // ignored and bad ones too
    bool entropy = false;
    bool argmax = false;
  };
  Needs needs;

  // Called from several threads. A chunk's blocks come in order, on one of them.
  virtual void finish(std::int64_t chunk, RowBlock& block) = 0;

 protected:
  ~RowOperator() = default;
};

// Chunks depend on the shape alone, so sums kept for each do not change with the thread count.
std::int64_t chunk_count(const plan::Softmax& plan);

// An ignored row's gradient is 0 and a bad row's NaN.
void run_softmax(const plan::Softmax& plan, RowOperator& op);

}  // namespace samedice::cpu
