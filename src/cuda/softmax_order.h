// Visits a block's tile of a tensor in the order that suits the tensor's strides, in whole 16-byte
// packets wherever it has them.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <type_traits>

#include "cuda/packet.h"
#include "cuda/softmax_layout.h"

namespace samedice::cuda {

struct TileShape {
  int rows, classes;
};

// Neighbouring elements, from the first class of `row` on, and this thread's share of them.
template <class T>
struct Run {
  static constexpr int size = Packet<T>::size;

  int row;
  T* first;
  int count, lane, lanes;

  SAMEDICE_DEVICE int head() const { return std::min(count, -misalignment(first) & (size - 1)); }
  SAMEDICE_DEVICE int in_packets() const { return (count - head()) / size * size; }

  // These two call visit(i) for the element at first + i: the first of each whole packet, and each
  // that is left at the ends.
  template <class Visit>
  SAMEDICE_DEVICE void for_packets(Visit visit) const {
    const int end = head() + in_packets();
    SAMEDICE_UNROLL_BY(1)
    for (int i = head() + lane * size; i < end; i += lanes * size) visit(i);
  }
  template <class Visit>
  SAMEDICE_DEVICE void for_singles(Visit visit) const {
    SAMEDICE_UNROLL_BY(1)
    for (int i = lane; i < count - in_packets(); i += lanes)
      visit(i < head() ? i : i + in_packets());
  }
};

class TileOrder {
 public:
  TileOrder() = default;
  // `view` has its classes last.
  TileOrder(const ConstView& view, const SoftmaxLayout& layout)
      : stride_(view.strides[view.rank() - 1]) {
    const Dims row_shape = view.shape.without(view.rank() - 1);
    const auto rows = plan::Axes<1>(row_shape, {&view.strides}).joined<0>();
    const std::int64_t row_bytes = layout.part_classes * size_of(view.dtype);
    touching_ = stride_ == 1 && rows.rank == 1 && rows.inner().strides[0] == layout.classes &&
                row_bytes > 0 && row_bytes < 2048;
    if (touching_) per_row_ = (std::uint64_t{1} << 32) / layout.classes + 1;
    across_rows_ = stride_ != 1 && std::abs(rows.inner().strides[0]) < std::abs(stride_);
    const std::int64_t abreast = across_rows_   ? layout.block_rows
                                 : stride_ == 1 ? row_bytes / 64
                                                : layout.part_classes;
    lanes_log_ = static_cast<int>(
        std::bit_width<std::uint64_t>(std::clamp<std::int64_t>(abreast, 2, layout.threads) - 1));
  }

  SAMEDICE_DEVICE std::int64_t stride() const { return stride_; }
  // Short rows that follow each other in memory are one run, and a packet may span several.
  SAMEDICE_DEVICE bool touching() const { return touching_; }

  // For a stride of 1. Calls visit(Run) for this thread's runs. Row r starts at first(r).
  template <class First, class Visit>
  SAMEDICE_DEVICE void for_each_run(TileShape tile, First first, Visit visit) const {
    const int lanes = touching_ ? block_threads() : 1 << lanes_log_;
    const int runs = touching_ ? 1 : tile.rows;
    const int count = touching_ ? tile.rows * tile.classes : tile.classes;
    const int step = touching_ ? 1 : block_threads() >> lanes_log_;
    for (int row = touching_ ? 0 : thread_index() >> lanes_log_; row < runs; row += step) {
      visit(Run<std::remove_pointer_t<decltype(first(0))>>{row, first(row), count,
                                                           thread_index() & (lanes - 1), lanes});
    }
  }

  // How many rows after a run's first its element i lies.
  SAMEDICE_DEVICE int rows_before(int i) const {
    return static_cast<int>(static_cast<unsigned>(i) * per_row_ >> 32);
  }

  // Calls visit(row, class), with neighbouring threads on the axis of the smaller stride.
  template <class Visit>
  SAMEDICE_DEVICE void for_each_cell(TileShape tile, Visit visit) const {
    const int near = across_rows_ ? tile.rows : tile.classes;
    const int far = across_rows_ ? tile.classes : tile.rows;
    for (int i = thread_index() & ((1 << lanes_log_) - 1); i < near; i += 1 << lanes_log_) {
      SAMEDICE_UNROLL_BY(1)
      for (int j = thread_index() >> lanes_log_; j < far; j += block_threads() >> lanes_log_) {
        visit(across_rows_ ? i : j, across_rows_ ? j : i);
      }
    }
  }

 private:
  std::int64_t stride_ = 1;
  std::uint64_t per_row_ = 0;  // 2^32 / classes, rounded up, for touching rows
  int lanes_log_ = 0;
  bool touching_ = false, across_rows_ = false;
};

}  // namespace samedice::cuda
