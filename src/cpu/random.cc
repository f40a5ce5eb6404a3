#include "cpu/random.h"

#include <algorithm>
#include <span>

#include "cpu/axes.h"
#include "cpu/copy.h"
#include "cpu/parallel.h"
#include "math/convert.h"
#include "plan/dtypes.h"

namespace samedice::cpu {
namespace {

using Deal = plan::Random::Deal;
constexpr std::int64_t capacity = BlockList::capacity;

// Neighbours in the stream: where the first is in the stream, the output and the probabilities.
struct Run {
  std::int64_t position, out, p, length;
};

// Collects blocks until a tile is full, then draws them and hands out their values.
class Writer {
 public:
  Writer(const RandomKernels& kernels, const plan::Random& plan, const Offsets<3>& strides)
      : kernels_(kernels),
        plan_(plan),
        out_stride_(strides[1]),
        p_stride_(strides[2]),
        per_block_(plan.distribution.per_block()) {
    list_.key = plan.seed;
    list_.rounds = plan.rounds;
    list_.counts_high = plan.deal != Deal::portable;
    list_.bytes_per_block = (plan.deal == Deal::grid ? 1 : per_block_) * size_of(plan.out.dtype);
  }

  void write(const Run& run) { plan_.deal == Deal::grid ? write_grid(run) : write_in_order(run); }

  void flush() {
    if (list_.blocks == 0) return;
    const plan::Distribution& distribution = plan_.distribution;
    list_.destination = element(plan_.out, pieces_[0].out);
    for (int k = 0; k < (distribution.portable ? distribution.words : 1); ++k) {
      const math::PortableStream origin{};
      kernels_.draw(list_, origin.counter(distribution.uses[k], 0).low, words_.use[k]);
    }
    if (plan_.probabilities) decide();
    const std::int64_t count = list_.blocks * per_block_;
    if (pieces_[0].length == count && out_stride_ == 1) {
      kernels_.values(distribution, words_from(0), count, element(plan_.out, pieces_[0].out));
    } else if (plan_.deal == Deal::portable && out_stride_ == 1 && count >= 64 * piece_count_ &&
               distribution.kind != plan::Distribution::Kind::normal) {
      for (const Piece& piece : std::span(pieces_, piece_count_)) {
        kernels_.values(distribution, words_from(piece.value), piece.length,
                        element(plan_.out, piece.out));
      }
    } else {
      kernels_.values(distribution, words_from(0), count, values_);
      hand_out();
    }
    list_.blocks = list_.range_count = piece_count_ = 0;
  }

 private:
  // Part of a run, and where its first value is in the tile.
  struct Piece {
    std::int64_t value, out, p, length;
  };

  TileWords words_from(std::int64_t first) const {
    return {{words_.use[0] + first, words_.use[1] + first, words_.use[2] + first}};
  }

  // Returns the place of their first value.
  std::int64_t add_blocks(math::Counter first, std::int64_t blocks) {
    list_.ranges[list_.range_count++] = {first, blocks};
    list_.blocks += blocks;
    return (list_.blocks - blocks) * per_block_;
  }

  void add_piece(std::int64_t value, const Run& run, std::int64_t done, std::int64_t length) {
    const Piece piece{value, run.out + done * out_stride_, run.p + done * p_stride_, length};
    // A shard's rows of whole blocks join up, and can then be written with no copy.
    if (piece_count_ > 0 && plan_.deal == Deal::portable && !plan_.probabilities) {
      Piece& last = pieces_[piece_count_ - 1];
      if (last.value + last.length == value && last.out + last.length * out_stride_ == piece.out) {
        last.length += length;
        return;
      }
    }
    pieces_[piece_count_++] = piece;
  }

  void write_in_order(const Run& run) {
    for (std::int64_t done = 0; done < run.length;) {
      const auto position = static_cast<std::uint64_t>(run.position + done);
      const auto skip = static_cast<std::int64_t>(position % 4);
      const std::int64_t length = std::min(run.length - done, 4 * (capacity - list_.blocks) - skip);
      const math::Counter first = plan_.deal == Deal::portable
                                      ? math::Counter{position / 4, plan_.offset}
                                      : math::Counter{plan_.offset / 4, position / 4};
      add_piece(add_blocks(first, (skip + length + 3) / 4) + skip, run, done, length);
      done += length;
      if (list_.blocks == capacity) flush();
    }
  }

  void write_grid(const Run& run) {
    for (std::int64_t done = 0; done < run.length;) {
      const std::int64_t position = run.position + done;
      if (position < launch_.begin || position >= launch_.end) {
        launch_ = plan_.launches.at(position, plan_.offset);
      }
      const std::int64_t period = per_block_ * launch_.threads;
      const std::int64_t begin = (position - launch_.begin) % period;
      const std::int64_t length =
          std::min({run.length - done, launch_.end - position, period - begin});
      done += write_step(run, done, (position - launch_.begin) / period, begin, begin + length);
    }
  }

  // Takes elements from [begin, end) of one step of the grid, and returns how many. A thread's
  // block serves elements a whole grid apart, so a long range shares blocks between its turns.
  std::int64_t write_step(const Run& run, std::int64_t done, std::int64_t step, std::int64_t begin,
                          std::int64_t end) {
    const std::int64_t threads = launch_.threads;
    const math::GridStream stream{plan_.seed, launch_.offset, threads, 1};
    std::int64_t thread = 0;
    std::int64_t stop = threads;
    if (end - begin <= threads) {
      thread = begin % threads;
      stop = std::min(threads, thread + end - begin);
      end = begin + stop - thread;
    }
    while (thread < stop) {
      const std::int64_t blocks = std::min(stop - thread, capacity - list_.blocks);
      const std::int64_t value = add_blocks(stream.counter(thread, step), blocks);
      for (std::int64_t turn = 0; turn < per_block_; ++turn) {
        const std::int64_t start = turn * threads + thread;
        const std::int64_t first = std::max(begin, start);
        const std::int64_t length = std::min(end, start + blocks) - first;
        if (length <= 0) continue;
        add_piece(value + (first - start) * per_block_ + turn, run, done + first - begin, length);
      }
      thread += blocks;
      if (list_.blocks == capacity) flush();
    }
    return end - begin;
  }

  void decide() {
    const ConstView& p = *plan_.probabilities;
    for (const Piece& piece : std::span(pieces_, piece_count_)) {
      const void* packed = element(p, piece.p);
      if (p_stride_ != 1) {
        copy_run(packed, p_stride_, values_, 1, piece.length, size_of(p.dtype));
        packed = values_;
      }
      kernels_.decide(plan_.distribution, p.dtype, packed, piece.length,
                      words_.use[0] + piece.value);
    }
  }

  void hand_out() {
    const std::int64_t bytes = size_of(plan_.out.dtype);
    const std::int64_t stride = plan_.deal == Deal::grid ? per_block_ : 1;
    for (const Piece& piece : std::span(pieces_, piece_count_)) {
      const char* from = values_ + piece.value * bytes;
      void* to = element(plan_.out, piece.out);
      if (stride > 1 && out_stride_ == 1) {
        kernels_.gather(from, stride, bytes, piece.length, to);
      } else {
        copy_run(from, stride, to, out_stride_, piece.length, bytes);
      }
    }
  }

  const RandomKernels& kernels_;
  const plan::Random& plan_;
  std::int64_t out_stride_, p_stride_;
  std::int64_t per_block_;
  math::GridLaunch launch_{};
  BlockList list_;
  std::int64_t piece_count_ = 0;
  Piece pieces_[4 * capacity];
  WordTile words_;
  alignas(64) char values_[4 * capacity * sizeof(double)];
};

}  // namespace

void random(const plan::Random& plan) {
  const auto& kernels = active_kernels<RandomKernels>();
  if (plan.out.size() == 0) return;
  const Dims& p_strides = plan.probabilities ? plan.probabilities->strides : plan.out.strides;
  Axes<3> all(plan.out.shape, {&plan.positions.strides, &plan.out.strides, &p_strides});
  all.sort_by(0);
  const Axes<3> axes = all.joined<0, 1, 2>();
  const Offsets<3> strides = axes.inner().strides;
  const std::int64_t count = axes.count();
  constexpr std::int64_t unit = 4 * capacity;
  parallel_for(math::ceil_div(count, unit), threads_for(count, 1 << 14), Schedule::even,
               [&](int, std::int64_t begin, std::int64_t end) {
                 Writer writer(kernels, plan, strides);
                 const auto write = [&](auto at, auto, std::int64_t length) {
                   // In a shard one column wide, no two elements are neighbours.
                   const std::int64_t together = strides[0] == 1 ? length : 1;
                   for (std::int64_t i = 0; i < length; i += together) {
                     writer.write({plan.positions.first + at[0] + i * strides[0],
                                   at[1] + i * strides[1], at[2] + i * strides[2], together});
                   }
                 };
                 axes.for_each_run(begin * unit, std::min(end * unit, count) - begin * unit, write);
                 writer.flush();
               });
}

std::optional<double> bad_probability(const ConstView& p) {
  if (p.size() == 0) return {};
  Dims shape = p.shape;
  for (int axis = 0; axis < p.rank(); ++axis) {
    if (p.strides[axis] == 0) shape[axis] = 1;
  }
  Axes<1> all(shape, {&p.strides});
  all.sort_by(0);
  const Axes<1> axes = all.joined<0>();
  const std::int64_t stride = axes.inner().strides[0];
  std::optional<double> found;
  plan::visit_floating(p.dtype, [&]<class P>(P) {
    axes.for_each_run(0, axes.count(), [&](auto at, auto, std::int64_t length) {
      const auto value = [first = static_cast<const P*>(p.data) + at[0], stride](std::int64_t i) {
        return math::widen(first[i * stride]);
      };
      const auto good = [&](std::int64_t i) { return (value(i) >= 0 ? value(i) : 2) <= 1; };
      // Without an early exit, this loop vectorises.
      int all_good = 1;
      for (std::int64_t i = 0; i < length; ++i) all_good &= good(i);
      for (std::int64_t i = 0; !all_good && !found; ++i) {
        if (!good(i)) found = value(i);
      }
    });
  });
  return found;
}

}  // namespace samedice::cpu
