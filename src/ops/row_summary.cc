#include "samedice/row_summary.h"

#include "cpu/exact_arithmetic.h"
#include "math/softmax.h"

namespace samedice {

static_assert(sizeof(RowSummary) == 7 * sizeof(double));

RowSummary merge(const RowSummary& first, const RowSummary& second) {
  const cpu::ExactArithmetic exact;
  return math::merge_summaries(first, second);
}

}  // namespace samedice
