#include "cpu/dropout_walk.h"

#include <algorithm>

#include "cpu/bit_matrix.h"
#include "cpu/boxes.h"
#include "cpu/copy.h"
#include "cpu/parallel.h"
#include "cpu/stores.h"

namespace samedice::cpu {
namespace {

constexpr std::int64_t usual = DecisionSink::usual;

// A box's decisions, in a buffer of this many bytes: as bits, or a byte each.
constexpr std::int64_t box_bytes = 64 << 10;
using BoxBuffer = std::uint8_t[box_bytes + bit_slack];
// In a Box, the stream's positions come first.
constexpr int in_stream = 0, in_walk = 1, in_staging = 2;

// Joins a box's rows of bits into pieces of the walk.
class Outlet {
 public:
  explicit Outlet(const DecisionSink& sink) : sink_(sink) {}

  void put(std::int64_t begin, std::int64_t count, const std::uint8_t* from, std::int64_t bit) {
    if (begin != begin_ + count_) flush();
    if (count_ == 0) begin_ = begin;
    while (count > 0) {
      const std::int64_t length = std::min(count, usual - count_);
      append_bits(bits_, count_, from, bit, length);
      bit += length;
      count -= length;
      if ((count_ += length) == usual) flush();
    }
  }

  void flush() {
    if (count_ > 0) sink_.take(begin_, count_, bits_, nullptr);
    begin_ += std::exchange(count_, 0);
  }

 private:
  const DecisionSink& sink_;
  std::int64_t begin_ = 0, count_ = 0;
  alignas(64) std::uint8_t bits_[usual / 8 + bit_slack] = {};
};

// Any permutation, at about a cycle an element. Both buffers are overwritten.
void permute_as_bytes(const Box<2>& box, std::int64_t decisions, BoxBuffer& bits, BoxBuffer& spare,
                      Outlet& outlet) {
  Axes<3> axes = box.axes;
  axes.sort_by(in_walk);
  const Axes<1> walk = axes.joined<in_walk>();
  Axes<2> moves = axes.joined<in_staging, in_walk>();
  std::int64_t count = 1;
  for (int k = moves.rank - 1; k >= 0; count *= moves.axis[k--].size) {
    moves.axis[k].strides[1] = count;
  }
  unpack_bits(bits, decisions, spare);
  copy_box(spare, bits, moves, 1);
  pack_bits(bits, count, spare);
  // A box that is one wide has lost the walk's inner axis, and so its runs have gaps.
  const std::int64_t stride = walk.inner().strides[0];
  walk.for_each_run(0, count, [&](auto at, std::int64_t done, std::int64_t length) {
    const std::int64_t together = stride == 1 ? length : 1;
    for (std::int64_t i = 0; i < length; i += together) {
      outlet.put(box.corner[in_walk] + at[0] + i * stride, together, spare, done + i);
    }
  });
}

// The most of at most `longest`, in whole squares, that splits `size` evenly.
std::int64_t even_extent(std::int64_t size, std::int64_t longest) {
  const std::int64_t extent = math::ceil_div(size, math::ceil_div(size, longest));
  return math::ceil_div<std::int64_t>(extent, 64) * 64;
}

}  // namespace

DropoutWalk::DropoutWalk(const math::KeepRule& rule, std::span<const std::uint8_t> stored,
                         std::int64_t first, const Axes<1>& positions)
    : kernels_(active_kernels<DropoutKernels>()),
      rule_(rule),
      stored_(stored),
      first_(first),
      positions_(positions),
      count_(positions.count()),
      threads_(threads_for(count_, 1 << 14)) {
  if (positions.inner().strides[0] <= 1) return;
  for (int k = 0; k < positions.rank; ++k) {
    if (positions.axis[k].strides[0] == 1) across_ = k;
  }
}

void DropoutWalk::run(const DecisionSink& sink) const {
  if (count_ == 0) return;
  if (!in_order()) return permuted(sink);
  using Kind = math::KeepRule::Kind;
  const std::int64_t stride = positions_.inner().strides[0];
  auto walk = &DropoutWalk::straight;
  if (stored_.empty() && rule_.kind == Kind::portable && stride != 0) {
    walk = &DropoutWalk::pipelined;
  } else if (stored_.empty() && rule_.kind == Kind::grid && rule_.grid.width >= 4 &&
             positions_.rank == 1 && stride == 1 && first_ % 64 == 0) {
    walk = &DropoutWalk::by_turns;
  }
  parallel_for(math::ceil_div(count_, usual), threads_, Schedule::even,
               [&](int, std::int64_t begin, std::int64_t end) {
                 (this->*walk)(begin * usual, std::min(end * usual, count_), sink);
                 finish_streaming();
               });
}

void DropoutWalk::straight(std::int64_t begin, std::int64_t end, const DecisionSink& sink) const {
  // Small enough that the loads started for one tile are still in flight while the next is drawn.
  constexpr std::int64_t tile = 1536;
  DropoutBits source(kernels_, rule_, stored_);
  const std::int64_t stride = positions_.inner().strides[0];
  const std::int64_t run_length = positions_.inner().size;
  // Under a shared inner axis, the next run usually wants the next position.
  const bool next_follows =
      positions_.rank > 1 && positions_.axis[positions_.rank - 2].strides[0] == 1;
  const std::int64_t shared_run = next_follows ? positions_.axis[positions_.rank - 2].size : 1;
  alignas(64) std::uint8_t bits[tile / 8 + bit_slack] = {};
  for (; begin < end; begin += tile) {
    const std::int64_t count = std::min(tile, end - begin);
    const auto append = [&](auto at, std::int64_t done, std::int64_t length) {
      const std::int64_t position = first_ + at[0];
      const std::int64_t index = begin + done;
      if (stride == 1) {
        const std::int64_t left =
            positions_.rank == 1 ? end - index : run_length - index % run_length;
        source.append(bits, done, position, length, left);
      } else {
        const std::int64_t left = shared_run - index / run_length % shared_run;
        append_same(bits, done, source.one(position, left), length);
      }
    };
    if (stride <= 1) {
      positions_.for_each_run(begin, count, append);
    } else {
      source.read(bits, positions_, first_, begin, begin + count);
    }
    sink.take(begin, count, bits, nullptr);
  }
}

// The sink takes one list's decisions while the next list is drawn.
void DropoutWalk::pipelined(std::int64_t begin, std::int64_t end, const DecisionSink& sink) const {
  // Each list costs some 300 cycles beyond its blocks, but the first and the last overlap nothing.
  const bool longest = end - begin > 1 << 20;
  const std::int64_t most = sink.stages() ? usual : (longest ? 8 : 4) * BlockList::capacity;
  ListedBits listed(rule_.portable, most / 8);
  alignas(64) std::uint8_t buffers[2][BlockList::capacity + 2 * bit_slack];
  store_word(buffers[0], 0);
  std::uint8_t* bits = buffers[0];
  std::uint8_t* next_bits = buffers[1];
  std::int64_t at = begin;
  std::int64_t ready = 0;
  const auto flush = [&] {
    // Whole words only, which keeps the output's alignment. The rest moves to the other buffer.
    const std::int64_t count = ready / 64 * 64;
    store_word(next_bits, load_word(bits + count / 8));
    ready -= count;
    ready += listed.draw(next_bits, ready, [&](const BlockList& list, std::uint8_t* to) {
      const PortableDraw next{rule_, list, to};
      if (count == 0 || !sink.take(at, count, bits, &next)) kernels_.portable(next);
    });
    at += count;
    std::swap(bits, next_bits);
  };
  listed.add(positions_, first_, begin, end, flush);
  for (std::int64_t done = 0; done < ready; done += most) {
    sink.take(at + done, std::min(most, ready - done), bits + done / 8, nullptr);
  }
}

// The sink draws for itself, from one turn of the grid at a time. A turn has whole words.
void DropoutWalk::by_turns(std::int64_t begin, std::int64_t end, const DecisionSink& sink) const {
  constexpr std::int64_t most = 8 * usual;
  const math::GridStream& grid = rule_.grid;
  alignas(64) std::uint8_t bits[most / 8];
  while (end - begin >= 64) {
    const math::GridPlace at = grid.place(first_ + begin);
    const std::int64_t count =
        std::min({most, (end - begin) / 64 * 64, (grid.threads - at.thread) * grid.width});
    if (!sink.draw_and_take(begin, count, {rule_, at, bits})) break;
    begin += count;
  }
  if (begin < end) straight(begin, end, sink);
}

void DropoutWalk::permuted(const DecisionSink& sink) const {
  Axes<2> whole;
  whole.rank = positions_.rank;
  std::int64_t step = 1;
  for (int k = whole.rank - 1; k >= 0; step *= whole.axis[k--].size) {
    whole.axis[k] = {positions_.axis[k].size, {positions_.axis[k].strides[0], step}};
  }
  // The stream runs down the columns of a matrix, and the destination along its rows.
  const int along = whole.rank - 1;
  const std::int64_t height = whole.axis[across_].size;
  const std::int64_t width = whole.axis[along].size;
  // If it is thin, its short rows or columns must follow each other.
  const bool transposes = height * width >= 1024 && (width >= 16 || across_ + 1 == along) &&
                          (height >= 16 || whole.axis[along].strides[in_stream] == height);
  Extents extents = balanced_extents(whole, in_stream, in_walk, transposes ? 1 : box_bytes / 4);
  if (transposes) {
    // Long rows suit the memory, but a GPU's profile draws each column by itself.
    const bool listed = !stored_.empty() || rule_.kind == math::KeepRule::Kind::portable;
    extents[along] = even_extent(width, listed ? box_bytes / 8 : box_bytes / 64);
    const std::int64_t share = math::ceil_div<std::int64_t>(count_, threads_ * 64);
    const std::int64_t words = std::min(box_bytes / 8, std::max(share, extents[along]));
    extents[across_] = even_extent(height, words / extents[along] * 64);
  }

  const Boxes<2> boxes(whole, extents);
  parallel_for(boxes.count(), threads_, Schedule::even, [&](int, auto begin, auto end) {
    DropoutBits source(kernels_, rule_, stored_);
    Outlet outlet(sink);
    alignas(64) BoxBuffer staged, moved;
    for (std::int64_t i = begin; i < end; ++i) {
      const Box<2> box = boxes[i];
      Axes<3> drawn = box.axes;
      while (drawn.rank > 1 && drawn.inner().strides[in_stream] == 0) --drawn.rank;
      const std::int64_t decisions = drawn.inner().strides[in_stream] == 0 ? 1 : drawn.count();
      source.read(staged, drawn.joined<in_stream>(), first_ + box.corner[in_stream], 0, decisions);
      if (!transposes) {
        permute_as_bytes(box, decisions, staged, moved, outlet);
        continue;
      }
      const std::int64_t rows = box.extents[across_];
      const std::int64_t columns = box.extents[along];
      const std::int64_t pitch = transpose_bits(staged, columns, rows, moved);
      const std::int64_t row_stride = whole.axis[across_].strides[in_walk];
      const std::int64_t together = pitch == columns && row_stride == columns ? rows : 1;
      for (std::int64_t row = 0; row < rows; row += together) {
        outlet.put(box.corner[in_walk] + row * row_stride, together * columns, moved, row * pitch);
      }
    }
    outlet.flush();
    finish_streaming();
  });
}

}  // namespace samedice::cpu
