// How far a student's softmax is from a teacher's, row by row, for distillation.
//
// Both logits are floating and have one shape, with the classes last. "Per row" means that shape
// without the classes, in any floating type.
#pragma once

#include <optional>
#include <span>

#include "samedice/cuda.h"
#include "samedice/export.h"
#include "samedice/row_summary.h"
#include "samedice/view.h"

namespace samedice {

// Says that the logits are only some of the classes. The slices' divergences add up.
struct DivergenceSlice {
  // Of the whole rows, as token_stats_summarize() and merge() give them.
  std::span<const RowSummary> student, teacher;
  // Per row. divergence() writes this slice's part, and the backward pass reads the sum of all.
  View pull;
};

struct DivergenceOptions {
  // 0 gives KL(teacher || student), and 1 gives KL(student || teacher). Between them it is
  // beta KL(teacher || m) + (1 - beta) KL(student || m), with m = beta teacher + (1 - beta)
  // student.
  double beta = 0;
  double logit_scale = 1;  // applied before the soft cap
  std::optional<double> softcap{};
  double teacher_logit_scale = 1;
  std::optional<double> teacher_softcap{};
  std::optional<DivergenceSlice> slice{};
  std::optional<Cuda> cuda{};  // absent means the CPU; no workspace is needed
};

// `out` is per row.
SAMEDICE_API void divergence(const ConstView& logits, const ConstView& teacher_logits,
                             const View& out, const DivergenceOptions& options = {});

// The student's gradient. `upstream` is per row. `grad` has the logits' shape and type, and may be
// the very same view.
SAMEDICE_API void divergence_backward(const ConstView& logits, const ConstView& teacher_logits,
                                      const ConstView& upstream, const View& grad,
                                      const DivergenceOptions& options = {});

}  // namespace samedice
