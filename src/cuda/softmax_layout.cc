#include "cuda/softmax_layout.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "cuda/workspace.h"

namespace samedice::cuda {
namespace {

using std::int64_t;

// Six such tiles share an H100's processor, so that some compute while others load and store.
constexpr int usual_tile_kib = 32;
// Ample for a block of one row, with the KiB that the driver keeps.
constexpr int64_t bookkeeping_bytes = 4 * 1024;
constexpr int portable_cluster = 8;

int64_t round_up(int64_t n, int64_t unit) { return math::ceil_div(n, unit) * unit; }
int64_t power_of_two(int64_t n) { return static_cast<int64_t>(std::bit_ceil<std::uint64_t>(n)); }
int lanes_for(int64_t n) { return static_cast<int>(power_of_two(std::min<int64_t>(n, 32))); }

// The largest tile of which two fit in a processor. One alone would load and store in turn.
int64_t most_tile_bytes(const DeviceLimits& device) {
  return device.shared_bytes / 2 - bookkeeping_bytes;
}

// Into how many blocks a row is cut if it is to stay on chip.
int64_t resident_parts(int64_t row_bytes, int64_t tile_bytes, const DeviceLimits& device) {
  if (!device.clusters) return 1;
  const int64_t usual = device.tuning.cluster != 0 ? device.tuning.cluster : portable_cluster;
  int64_t parts = std::min(power_of_two(math::ceil_div(row_bytes, tile_bytes)), usual);
  const int64_t too_large = std::min(2 * tile_bytes, most_tile_bytes(device));
  if (parts >= portable_cluster && row_bytes / parts > too_large) parts = Inbox::most_parts;
  return parts;
}

void cut_rows(SoftmaxLayout& layout, int64_t class_bytes, int64_t tile_bytes, bool summarizes,
              const DeviceLimits& device) {
  const int64_t row_bytes = layout.classes * class_bytes;
  const int64_t parts = resident_parts(row_bytes, tile_bytes, device);
  const bool resident = summarizes && row_bytes / parts <= most_tile_bytes(device);
  const int64_t wanted =
      resident ? parts : std::max<int64_t>(math::ceil_div(row_bytes, tile_bytes), 1);
  // Parts that start on a line of the cache move no line twice.
  const int64_t part =
      std::max(round_up(math::ceil_div(layout.classes, wanted), 64), Workspace::least_part);
  layout.part_classes = static_cast<int>(std::min(part, layout.classes));
  layout.parts = layout.classes > 0 ? math::ceil_div(layout.classes, part) : 1;
  layout.may_cluster = layout.parts > 1 && resident;
}

// Registers allow 768 threads a processor. Small blocks then keep twice as many tiles in flight,
// unless the tiles are too large for that or the rows too short to fill them.
int threads_for(int64_t part_bytes, int64_t tile_bytes, const Tuning& tuning) {
  constexpr int most = SoftmaxLayout::most_threads;
  if (tuning.threads != 0) return tuning.threads_up_to(most);
  return part_bytes > int64_t{48} * 1024 || part_bytes * (most / 2) < tile_bytes ? most : most / 2;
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
  layout.inbox = take(layout.may_cluster ? 1 : 0, sizeof(Inbox));
  layout.shared_bytes = static_cast<int>(end);
}

}  // namespace

SoftmaxLayout softmax_layout(const plan::Softmax& plan, const DeviceLimits& device) {
  SoftmaxLayout layout{};
  layout.rows = element_count(plan.row_shape);
  layout.classes = plan.logits ? plan.logits->shape[plan.row_shape.size()] : 0;
  const int64_t size = size_of(kernel_dtype(plan));
  const int64_t class_bytes = size + (plan.probabilities ? std::max<int64_t>(size, 4) : 0);
  const int64_t tile_kib = device.tuning.tile_kib != 0 ? device.tuning.tile_kib : usual_tile_kib;
  const int64_t tile_bytes = std::min(tile_kib * 1024, most_tile_bytes(device));
  cut_rows(layout, class_bytes, tile_bytes, plan.given.empty(), device);

  const int64_t part = layout.part_classes;
  layout.threads = threads_for(part * class_bytes, tile_bytes, device.tuning);
  // At most 32 classes a thread, and at most two of a warp's reads in one bank of shared memory.
  const int64_t against_conflicts = part > 0 ? std::gcd<int64_t>(part * size, 128) / 32 : 1;
  layout.team = static_cast<int>(std::min<int64_t>(
      std::max(power_of_two(math::ceil_div<int64_t>(part, 32)), against_conflicts),
      layout.threads));
  // A row keeps its place in a 16-byte packet, and so may need one more.
  layout.pitch = static_cast<int>(round_up(part, 16 / size) + 16 / size);

  const int64_t teams = layout.threads / layout.team;
  const int64_t to_fill_device =
      round_up(math::ceil_div<int64_t>(layout.rows, 768 / layout.threads * device.sm_count), teams);
  const int64_t rows = std::min<int64_t>(
      {tile_bytes / std::max<int64_t>(part * class_bytes, 1), to_fill_device, layout.threads});
  layout.block_rows =
      layout.parts > 1
          ? 1
          : static_cast<int>(std::max(rows, Workspace::least_block_rows(layout.classes)));
  layout.part_lanes = lanes_for(layout.parts);
  layout.row_lanes = lanes_for(layout.block_rows);

  (size == 8 ? place_in_shared_memory<double> : place_in_shared_memory<float>)(layout, size,
                                                                               plan.probabilities);
  return layout;
}

}  // namespace samedice::cuda
