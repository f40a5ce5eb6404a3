#include "cuda/softmax_layout.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "cuda/workspace.h"

namespace samedice::cuda {
namespace {

using std::int64_t;

// Several blocks of this size share a processor, so that one computes while another waits.
constexpr int64_t tile_bytes = 32 * 1024;
constexpr int64_t bookkeeping_bytes = 4 * 1024;  // ample for a block of one row
constexpr int usual_threads = 256;

int64_t round_up(int64_t n, int64_t unit) { return math::ceil_div(n, unit) * unit; }
int64_t power_of_two(int64_t n) { return static_cast<int64_t>(std::bit_ceil<std::uint64_t>(n)); }

void cut_rows(SoftmaxLayout& layout, int64_t class_bytes, bool summarizes,
              const DeviceLimits& device) {
  const int64_t row_bytes = layout.classes * class_bytes;
  const int64_t most_parts = device.clusters ? SoftmaxLayout::most_cluster : 1;
  const int64_t parts = std::min(power_of_two(math::ceil_div(row_bytes, tile_bytes)), most_parts);
  const bool fits = row_bytes / parts + bookkeeping_bytes <= device.shared_bytes;
  int64_t part = round_up(math::ceil_div(layout.classes, parts), 8);
  if (!fits || !summarizes)
    part = std::max(tile_bytes / class_bytes / 8 * 8, Workspace::least_part);
  layout.part_classes = static_cast<int>(std::min(part, layout.classes));
  layout.parts = layout.classes > 0 ? math::ceil_div(layout.classes, part) : 1;
  layout.clustered = layout.parts > 1 && fits && summarizes;
}

template <class Real>
void place_in_shared_memory(SoftmaxLayout& layout, int64_t size, bool probabilities) {
  int64_t end = 0;
  const auto take = [&](int64_t count, int64_t bytes) {
    const int64_t start = end;
    end = round_up(start + count * bytes, 16);
    return static_cast<int>(start);
  };
  const int64_t rows = layout.block_rows;
  take(rows * layout.pitch + 16 / size, size);
  layout.masses = take(probabilities ? rows * layout.part_classes : 0, sizeof(Real));
  layout.terms = take(rows, sizeof(RowTerms<Real>));
  layout.places = take(rows, sizeof(RowPlaces));
  layout.sums = take(rows * math::ceil_div(layout.team, 32), sizeof(RowSums<Real>));
  layout.tallies = take(math::ceil_div<int64_t>(rows, 32), tally_kinds * sizeof(double));
  layout.summary = take(1, sizeof(RowSummary));
  layout.shared_bytes = static_cast<int>(end);
}

}  // namespace

SoftmaxLayout softmax_layout(const plan::Softmax& plan, const DeviceLimits& device) {
  SoftmaxLayout layout{};
  layout.rows = element_count(plan.row_shape);
  layout.classes = plan.logits ? plan.logits->shape[plan.row_shape.size()] : 0;
  const int64_t size = plan.logits ? size_of(plan.logits->dtype) : 4;
  const int64_t class_bytes = size + (plan.probabilities ? std::max<int64_t>(size, 4) : 0);
  cut_rows(layout, class_bytes, plan.given.empty(), device);

  const int64_t part = layout.part_classes;
  layout.threads =
      part * class_bytes > 2 * tile_bytes ? SoftmaxLayout::most_threads : usual_threads;
  // At most 32 classes a thread, and at most two of a warp's reads in one bank of shared memory.
  const int64_t against_conflicts = part > 0 ? std::gcd<int64_t>(part * size, 128) / 32 : 1;
  layout.team = static_cast<int>(std::min<int64_t>(
      std::max(power_of_two(math::ceil_div<int64_t>(part, 32)), against_conflicts),
      layout.threads));
  // A row keeps its place in a 16-byte packet, and so may need one more.
  layout.pitch = static_cast<int>(round_up(part, 16 / size) + 16 / size);

  const int64_t teams = layout.threads / layout.team;
  const int64_t to_fill_device =
      round_up(math::ceil_div<int64_t>(layout.rows, 3 * device.sm_count), teams);
  const int64_t rows = std::min<int64_t>(
      {tile_bytes / std::max<int64_t>(part * class_bytes, 1), to_fill_device, layout.threads});
  layout.block_rows =
      layout.parts > 1
          ? 1
          : static_cast<int>(std::max(rows, Workspace::least_block_rows(layout.classes)));

  (size == 8 ? place_in_shared_memory<double> : place_in_shared_memory<float>)(layout, size,
                                                                               plan.probabilities);
  return layout;
}

}  // namespace samedice::cuda
