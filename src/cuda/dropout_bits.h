// Dropout's first stage: one word of decisions for each piece of a tile.
#pragma once

#include <cstdint>

#include "cuda/draws.h"
#include "math/dropout.h"
#include "math/random.h"

namespace samedice::cuda {

// Lane i gets bit i of every lane's word.
SAMEDICE_DEVICE std::uint32_t transposed(std::uint32_t word) {
  SAMEDICE_UNROLL
  for (int step = 16; step > 0; step /= 2) {
    const std::uint32_t low = ~0u / ((1u << step) + 1);
    const std::uint32_t other = shuffle_xor(word, step);
    word = (Tiling::lane_index() & step) != 0 ? (word & ~low) | (other >> step & low)
                                              : (word & low) | (other & low) << step;
  }
  return word;
}

class Decider {
 public:
  using Kind = math::KeepRule::Kind;

  struct Plan {
    math::KeepRule rule;
    const std::uint8_t* stored;
    Seeding seeding;
    Divisor threads;  // of a replayed GPU
    StreamPositions positions;
  };

  SAMEDICE_DEVICE explicit Decider(const Plan& plan)
      : plan_(plan), seeding_(plan.seeding.current()) {}

  SAMEDICE_DEVICE bool offset_is_bad() const {
    return plan_.rule.kind >= Kind::grid && seeding_.splits_a_block();
  }

  // For a piece, or a crossing if the positions are crossed.
  SAMEDICE_DEVICE std::uint32_t keeps(const Piece& piece) const {
    const bool shared = plan_.positions.runs.stride() == 0;
    std::uint32_t word = 0;
    plan_.positions.for_each_run(piece, [&](std::uint64_t position, int element, int count) {
      int drawn = shared ? 1 : count;
      std::uint32_t bits = draw(position, drawn);
      if (shared) {
        bits = 0 - (bits & 1);
      } else {
        count = drawn;
      }
      word |= (bits & ~0u >> (piece_size - count)) << element;
      return count;
    });
    return word;
  }

  // For a tile of turns. A lane draws the blocks of 8 threads, and each word goes to its turn.
  SAMEDICE_DEVICE std::uint32_t keeps_in_turns(std::int64_t first_thread,
                                               std::int64_t first_turn) const {
    const int lane = Tiling::lane_index();
    const std::int64_t thread = first_thread + 8 * std::int64_t{lane};
    std::uint32_t by_turn = 0;  // a byte each
    SAMEDICE_UNROLL_BY(1)
    for (int i = 7; i >= 0; --i) {
      const std::uint32_t four =
          plan_.rule.kind == Kind::grid
              ? grid_keeps<1>(thread + i, first_turn, 0)
              : f64_keeps(thread + i, first_turn) | f64_keeps(thread + i, first_turn + 2) << 2;
      by_turn = by_turn << 1 | (four * 0x204081 & 0x01010101);
    }
    std::uint32_t word = 0;
    SAMEDICE_UNROLL
    for (int i = 0; i < 4; ++i) {
      word |= (shuffle(by_turn, lane % 8 * 4 + i) >> lane / 8 * 8 & 0xFF) << 8 * i;
    }
    return word;
  }

 private:
  // The decisions from `position` on, with any bits above them. It may lower `count`.
  SAMEDICE_DEVICE std::uint32_t draw(std::uint64_t position, int& count) const {
    const math::KeepRule& rule = plan_.rule;
    if (plan_.stored != nullptr) return stored(position, count);
    if (rule.kind == Kind::portable) return portable(position, count);
    if (rule.kind == Kind::all || rule.kind == Kind::none) return rule.kind == Kind::all ? ~0u : 0;
    if (rule.grid.width == 8) return grid<8>(position, count);
    if (rule.grid.width == 4) return grid<4>(position, count);
    return rule.grid.width == 2 ? grid<2>(position, count) : grid<1>(position, count);
  }

  // Joins unit(0), unit(1) and so on, which have `width` bits each, and leaves out `skip` bits.
  template <int width, class Unit>
  SAMEDICE_DEVICE static std::uint32_t joined(int skip, int count, const Unit& unit) {
    // From the last one down, so that each is shifted in.
    std::uint64_t bits = 0;
    SAMEDICE_UNROLL_BY(1)
    for (int i = static_cast<int>((skip + count - 1u) / width); i >= 0; --i) {
      bits = bits << width | unit(static_cast<std::uint32_t>(i));
    }
    return static_cast<std::uint32_t>(bits >> skip);
  }

  SAMEDICE_DEVICE std::uint32_t stored(std::uint64_t position, int count) const {
    const std::uint8_t* from = plan_.stored + position / 8;
    const auto skip = static_cast<int>(position % 8);
    if (count == piece_size && skip == 0 && misalignment(from) % 4 == 0) {
      return load_cached(reinterpret_cast<const std::uint32_t*>(from));
    }
    return joined<8>(skip, count, [&](std::uint32_t i) { return load_cached(from + i); });
  }

  SAMEDICE_DEVICE std::uint32_t portable(std::uint64_t position, int count) const {
    const math::PortableStream stream{seeding_.seed, seeding_.offset, plan_.rule.portable.rounds};
    const std::uint32_t threshold = plan_.rule.threshold;
    const auto skip = static_cast<int>(position % 8);
    bool tied = false;
    const std::uint32_t bits = joined<8>(skip, count, [&](std::uint32_t i) {
      const math::Block upper = philox_block(
          stream.seed, stream.counter(math::Use::dropout_upper, position / 8 + i), stream.rounds);
      std::uint32_t byte = 0;
      SAMEDICE_UNROLL
      for (int slot = 7; slot >= 0; --slot) {
        const std::uint32_t margin = (threshold >> 16) - math::slot_of(upper, slot);
        byte = byte << 1 | margin >> 31;
        tied |= margin == 0;
      }
      return byte;
    });
    if (!tied) return bits;
    // One piece in 2,000 needs the lower halves.
    return joined<8>(skip, count, [&](std::uint32_t i) {
      return math::portable_keep_byte(stream, threshold, position / 8 + i);
    });
  }

  template <int width>
  SAMEDICE_DEVICE math::GridStream grid_stream() const {
    return {seeding_.seed, seeding_.offset, plan_.threads.value(), width};
  }

  // The decisions in the block of this place, from its word on.
  template <int width>
  SAMEDICE_DEVICE std::uint32_t grid_keeps(std::int64_t thread, std::int64_t turn, int lane) const {
    const math::GridStream stream = grid_stream<width>();
    const math::GridPlace place = stream.place(thread, turn, lane);
    const math::Block block = stream.block(place.thread, place.step);
    std::uint32_t bits = 0;
    SAMEDICE_UNROLL
    for (int i = 0; i < 4; ++i) bits |= block.w[i] < plan_.rule.threshold ? 1u << i : 0;
    return bits >> place.word;
  }

  SAMEDICE_DEVICE std::uint32_t f64_keeps(std::int64_t thread, std::int64_t turn) const {
    const math::GridPlace place = math::GridStream::place_f64(thread, turn);
    const math::Block block = grid_stream<1>().block(place.thread, place.step);
    const bool first = math::grid_bernoulli_f64(block.w[0], block.w[1], plan_.rule.keep);
    const bool second = math::grid_bernoulli_f64(block.w[2], block.w[3], plan_.rule.keep);
    return ((first ? 1u : 0) | (second ? 2u : 0)) >> place.word / 2;
  }

  // Stops at the end of a turn, so that only the thread changes in the loop.
  template <int width>
  SAMEDICE_DEVICE std::uint32_t grid(std::uint64_t position, int& count) const {
    const auto vector = static_cast<std::int64_t>(position / width);
    const std::int64_t turn = plan_.threads.quotient(vector);
    // A profile has far fewer than 2^28 threads.
    const auto first = static_cast<std::uint32_t>(vector - turn * plan_.threads.value());
    const auto skip = static_cast<int>(position % width);
    const int left = static_cast<int>(plan_.threads.value() - first) * width - skip;
    if (left < count) count = left;
    return joined<width>(skip, count, [&](std::uint32_t i) {
      const std::uint32_t thread = first + i;
      if (width == 1 && plan_.rule.kind == Kind::grid_f64) return f64_keeps(thread, turn) & 1;
      std::uint32_t bits = grid_keeps<width>(thread, turn, 0);
      if (width == 8) bits |= grid_keeps<width>(thread, turn, 4) << 4;
      return bits & ((1u << width) - 1);
    });
  }

  const Plan& plan_;
  Seeding seeding_;
};

}  // namespace samedice::cuda
