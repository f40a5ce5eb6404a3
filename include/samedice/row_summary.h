// What the loss needs to know of a row of logits. Summaries of disjoint runs of classes merge, so
// a vocabulary can be split between chunks or ranks.
#pragma once

#include <cstdint>
#include <limits>

#include "samedice/export.h"

namespace samedice {

// Seven doubles and no padding, so an array of them travels as plain float64. Below, z is a logit
// after scale and soft cap, and `a` its share of the smoothed or soft target, times its weight.
// The default value summarises no classes.
struct RowSummary {
  double max = -std::numeric_limits<double>::infinity();
  double sum_exp = 0;       // sum of exp(z - max)
  double target_logit = 0;  // z at the target, or 0 when the target is not among these classes
  double spread_sum = 0;    // sum of a * (z - max); for token_stats, see argmax
  double spread_mass = 0;   // sum of a
  double entropy_sum = 0;   // sum of exp(z - max) * (z - max); token_stats only
  // token_stats only: the first class with the largest logit. spread_sum then holds that logit as
  // it was before scale and soft cap, which can round different ones to the same z.
  double argmax = -1;
};

// The summary of both runs of classes. Merge in class order to get the same bits on every rank.
SAMEDICE_API RowSummary merge(const RowSummary& first, const RowSummary& second);

// Says that the logits hold classes first, first + 1, ... of a vocabulary of `total`. Targets and
// class weights still refer to the whole vocabulary. Columns that fall at or past `total` are
// padding: they are not read, and their gradient is 0.
struct ClassSlice {
  std::int64_t first = 0;
  std::int64_t total = 0;
};

}  // namespace samedice
