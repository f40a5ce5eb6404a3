// One thread's work on short rows: a block is transposed into a panel, and vectors run across it.
#pragma once

#include <cstdint>

#include "cpu/softmax_pass.h"

namespace samedice::cpu {

class ShortRows {
 public:
  // Chosen by the class count alone, so that a row's result does not depend on its batch.
  static bool suits(const SoftmaxPass<float>& pass) {
    return active_kernels<PanelKernels>().sum != nullptr && pass.classes >= 1 &&
           pass.classes <= 64 && !pass.probabilities;
  }

  explicit ShortRows(const SoftmaxPass<float>& pass);

  std::int64_t block_rows() const { return panel_rows; }
  void summarize(RowBlock& block);
  void write(RowBlock& block);

 private:
  void scatter(const float* from, const Rows<void>& to, const RowBlock& block) const;

  const SoftmaxPass<float>& pass_;
  const PanelKernels& kernels_;
  Buffer<float> memory_;
  double spread_mass_ = 0;
  Panel panel_{};
};

}  // namespace samedice::cpu
