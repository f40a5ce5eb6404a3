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

  SAMEDICE_INLINE static bool follows_grid(const math::KeepRule& rule) {
    return rule.kind == Kind::grid || rule.kind == Kind::grid_f64;
  }
  SAMEDICE_DEVICE bool offset_is_bad() const {
    return follows_grid(plan_.rule) && seeding_.splits_a_block();
  }

  // For a piece, or a crossing if the positions are crossed. A kernel that meets replayed GPUs of
  // one vector width only can say so.
  template <int only_width = 0>
  SAMEDICE_DEVICE std::uint32_t keeps(const Piece& piece) const {
    const math::KeepRule& rule = plan_.rule;
    // Choosing outside the loops keeps one kind's round keys from crowding another's registers.
    if (plan_.stored != nullptr) return by_runs<&Decider::stored>(piece);
    if (rule.kind == Kind::portable) return by_runs<&Decider::portable>(piece);
    if (!follows_grid(rule)) return rule.kind == Kind::all ? piece.bits() : 0;
    if constexpr (only_width != 0) {
      return by_runs<&Decider::grid<only_width>>(piece);
    } else {
      if (rule.grid.width == 8) return by_runs<&Decider::grid<8>>(piece);
      if (rule.grid.width == 4) return by_runs<&Decider::grid<4>>(piece);
      if (rule.grid.width == 2) return by_runs<&Decider::grid<2>>(piece);
      return by_runs<&Decider::grid<1>>(piece);
    }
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
  // The decisions of `count` positions, with any bits above them.
  struct Drawn {
    std::uint32_t bits;
    int count;
  };

  // draw(position, count) may stop short of that count.
  template <auto draw>
  SAMEDICE_DEVICE std::uint32_t by_runs(const Piece& piece) const {
    const bool shared = plan_.positions.runs.stride() == 0;
    std::uint32_t word = 0;
    plan_.positions.for_each_run(piece, [&](std::uint64_t position, int element, int count) {
      Drawn drawn = (this->*draw)(position, shared ? 1 : count);
      if (shared) drawn = {0 - (drawn.bits & 1), count};
      word |= (drawn.bits & ~0u >> (piece_size - drawn.count)) << element;
      return drawn.count;
    });
    return word;
  }

  // Joins unit(0), unit(1) and so on, which have `width` bits each, and leaves out `skip` bits.
  template <int width, class Unit>
  SAMEDICE_DEVICE static Drawn joined(int skip, int count, const Unit& unit) {
    // From the last one down, so that each is shifted in.
    std::uint64_t bits = 0;
    SAMEDICE_UNROLL_BY(1)
    for (int i = static_cast<int>((skip + count - 1u) / width); i >= 0; --i) {
      bits = bits << width | unit(static_cast<std::uint32_t>(i));
    }
    return {static_cast<std::uint32_t>(bits >> skip), count};
  }

  SAMEDICE_DEVICE Drawn stored(std::uint64_t position, int count) const {
    const std::uint8_t* from = plan_.stored + position / 8;
    const auto skip = static_cast<int>(position % 8);
    if (count == piece_size && skip == 0 && misalignment(from) % 4 == 0) {
      return {load_cached(reinterpret_cast<const std::uint32_t*>(from)), count};
    }
    return joined<8>(skip, count, [&](std::uint32_t i) { return load_cached(from + i); });
  }

  SAMEDICE_DEVICE Drawn portable(std::uint64_t position, int count) const {
    const math::PortableStream stream{seeding_.seed, seeding_.offset, plan_.rule.portable.rounds};
    const std::uint32_t threshold = plan_.rule.threshold;
    return joined<8>(static_cast<int>(position % 8), count, [&](std::uint32_t i) -> std::uint32_t {
      const auto block = [&](math::Use use) {
        return philox_block(stream.seed, stream.counter(use, position / 8 + i), stream.rounds);
      };
      const math::Block upper = block(math::Use::dropout_upper);
      std::uint32_t byte = 0;
      bool tied = false;
      SAMEDICE_UNROLL
      for (int slot = 7; slot >= 0; --slot) {
        const std::uint32_t margin = (threshold >> 16) - math::slot_of(upper, slot);
        byte = byte << 1 | margin >> 31;
        tied |= margin == 0;
      }
      if (!tied) return byte;
      return math::portable_keep_byte(upper, block(math::Use::dropout_lower), threshold);
    });
  }

  template <int width>
  SAMEDICE_DEVICE math::GridStream grid_stream() const {
    return {seeding_.seed, seeding_.offset, plan_.threads.value(), width,
            plan_.rule.grid.pairs_share};
  }

  // The decisions in the block of this place, from its word on.
  template <int width>
  SAMEDICE_DEVICE std::uint32_t grid_keeps(std::int64_t thread, std::int64_t turn, int lane) const {
    const math::GridStream stream = grid_stream<width>();
    const math::GridPlace place = stream.place(thread, turn, lane);
    const math::Block block = grid_block(stream, place);
    std::uint32_t bits = 0;
    SAMEDICE_UNROLL
    for (int i = 0; i < 4; ++i) bits |= block.w[i] < plan_.rule.threshold ? 1u << i : 0;
    return bits >> place.word;
  }

  SAMEDICE_DEVICE std::uint32_t f64_keeps(std::int64_t thread, std::int64_t turn) const {
    const math::GridPlace place = math::GridStream::place_f64(thread, turn);
    const math::Block block = grid_block(grid_stream<1>(), place);
    const bool first = math::grid_bernoulli_f64(block.w[0], block.w[1], plan_.rule.keep);
    const bool second = math::grid_bernoulli_f64(block.w[2], block.w[3], plan_.rule.keep);
    return ((first ? 1u : 0) | (second ? 2u : 0)) >> place.word / 2;
  }

  // Stops at the end of a turn, so that only the thread changes in the loop.
  template <int width>
  SAMEDICE_DEVICE Drawn grid(std::uint64_t position, int count) const {
    const auto vector = static_cast<std::int64_t>(position / width);
    const std::int64_t turn = plan_.threads.quotient(vector);
    // A profile has far fewer than 2^28 threads.
    const auto first = static_cast<std::uint32_t>(vector - turn * plan_.threads.value());
    const auto skip = static_cast<int>(position % width);
    const int left = static_cast<int>(plan_.threads.value() - first) * width - skip;
    return joined<width>(skip, std::min(count, left), [&](std::uint32_t i) {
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
