// How the rows of logits are dealt to blocks and threads. What orders a row's sums depends on the
// class count, the type and the device alone, so that its bits do not depend on the batch.
#pragma once

#include <cstdint>

#include "cuda/tuning.h"
#include "math/softmax.h"
#include "plan/axes.h"
#include "plan/softmax.h"

namespace samedice::cuda {

// In shared memory, for each of a block's rows.
struct RowPlaces {
  std::int64_t offsets[4];  // of the block's first class, in each RowTensor
};
enum RowTensor : std::uint8_t { of_logits, of_probabilities, of_log_probs, of_grad };

template <class Real>
struct alignas(16) RowTerms {
  int start;   // of its logits in the tile
  int target;  // in the block's classes, or one of math/targets.h's constants
  Real max, log_sum;
  math::GradientFactors<Real> factors;
};

// In shared memory, for each warp that works on a row.
template <class Real>
struct RowSums {
  Real max;  // before the transform
  Real exp, spread, mass, entropy;
  int argmax;
};

// In shared memory, for a block of a cluster.
struct Inbox {
  struct alignas(16) Letter {
    double fields[8];  // a RowSummary, in whole packets
  };
  static constexpr int most_parts = 16;

  Letter letters[most_parts];
  std::uint64_t mailbox;
};

// A block holds a tile of logits in shared memory: some whole rows, or one part of one row.
struct SoftmaxLayout {
  static constexpr int most_threads = 256;

  std::int64_t rows, classes;
  std::int64_t parts;  // of a row
  bool may_cluster;    // the parts are few enough to be one
  int part_classes;
  int block_rows;
  int threads;
  int team;                   // threads that sum one row: a power of two
  int part_lanes, row_lanes;  // the parts and a block's rows, up to a power of two, within a warp
  int pitch;                  // of rows in the tile, unless they touch in memory

  // In bytes from the start of shared memory, where the tile is.
  int masses, terms, places, sums, tallies, inbox, shared_bytes;

  std::int64_t blocks() const { return math::ceil_div<std::int64_t>(rows, block_rows) * parts; }
};

struct DeviceLimits {
  int sm_count, shared_bytes;
  bool clusters;
  Tuning tuning;
};

// The type that the kernel is compiled for. Summaries that come alone may be of any logits.
inline DType kernel_dtype(const plan::Softmax& plan) {
  return plan.logits ? plan.logits->dtype : DType::f64;
}

// Without logits, a thread takes a row whose summary is given.
SoftmaxLayout softmax_layout(const plan::Softmax& plan, const DeviceLimits& device);

}  // namespace samedice::cuda
