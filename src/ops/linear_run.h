// What the fused operators do differently on the CPU and on a GPU.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "cuda/linear_workspace.h"
#include "ops/linear_call.h"

namespace samedice::ops {

class LinearRun {
 public:
  // `call` has been given every argument. On a GPU this checks the workspace, and queues the look
  // at the targets that the CPU has already had.
  explicit LinearRun(LinearCall& call);

  // The options of the unfused operator, for a chunk or for the summaries.
  CrossEntropyOptions unfused(CrossEntropyOptions options) const;
  TokenStatsOptions unfused(TokenStatsOptions options) const;

  // Gives the plan summaries of this object's own to fill.
  std::span<RowSummary> keep_summaries();
  // A target of class 0 for every row.
  ConstView any_class() const;

  void walk(const plan::ChunkVisitor& visit) const;

 private:
  template <class T>
  T* in_workspace(std::int64_t offset) const {
    return reinterpret_cast<T*>(call_.options().cuda->workspace.data() + offset);
  }
  void scan_targets_on_gpu();

  LinearCall& call_;
  std::vector<RowSummary> summaries_;
  // Only on a GPU.
  std::optional<cuda::LinearWorkspace> layout_;
  std::optional<Cuda> for_unfused_;
  const TargetTotals* device_totals_ = nullptr;
};

}  // namespace samedice::ops
