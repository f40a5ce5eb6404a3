// The distributions. A warp draws its tile into shared memory, and then writes it out.
#include "cuda/back_end.h"
#include "cuda/random_values.h"

namespace samedice::cuda {
namespace {

using Deal = plan::Random::Deal;
using Kind = plan::Distribution::Kind;

struct Random {
  Fill fill;  // for a grid, positions count from the start of the replayed launch
  plan::Distribution distribution;
  Seeding seeding;
  int rounds;
  Divisor threads;  // of the replayed launch
};

// NaN in a floating type, and neither 0 nor 1 in any other.
template <class T>
SAMEDICE_DEVICE T spoilt() {
  T value;
  __builtin_memset(&value, 0xFF, sizeof value);
  return value;
}

SAMEDICE_DEVICE math::Block portable_block(const Random& call, const Seeding& seeding, int use,
                                           std::uint64_t index) {
  const math::PortableStream stream{seeding.seed, seeding.offset, call.rounds};
  return philox_block(stream.seed, stream.counter(call.distribution.uses[use], index), call.rounds);
}

// In a tile of turns, a lane draws the blocks of 8 threads and all their values are used. In any
// other, each element needs a block of its own.
template <class Values>
SAMEDICE_DEVICE void draw_grid(const Random& call, const Seeding& seeding, Tiling::Tile tile,
                               SharedTile shared) {
  const Fill& fill = call.fill;
  const bool turns = fill.tiling.kind() == Tiling::Kind::turns;
  const bool wide = call.distribution.words == 2;
  const math::GridStream stream{seeding.seed, seeding.offset, call.threads.value(), 1};
  const Piece draws = turns ? Piece{0, 0, wide ? 16 : 8} : fill.share(tile);
  SAMEDICE_UNROLL_BY(1)
  for (int i = draws.begin; i < draws.end; ++i) {
    std::int64_t thread = 0, turn = 0;
    if (turns) {
      thread = fill.tiling.first_thread(tile) + ((i & 7) * piece_size + Tiling::lane_index());
      turn = fill.tiling.first_turn(tile) + (i >> 3 << 1);
    } else {
      const std::int64_t position =
          fill.positions.first + fill.positions.runs.at(draws.index + i).offset;
      turn = call.threads.quotient(position);
      thread = position - turn * stream.threads;
    }
    const math::GridPlace place =
        wide ? math::GridStream::place_f64(thread, turn) : stream.place(thread, turn, 0);
    const auto values = Values::grid(call.distribution, grid_block(stream, place));
    if (turns) {
      const Line line{shared.at((i >> 3) * 16 + (i & 7), Tiling::lane_index()), 8 * shared.pitch()};
      line.put(values, 0, 0, wide ? 2 : 4);
    } else {
      fill.line(shared).put(values, i - (wide ? place.word / 2 : place.word), i, i + 1);
    }
  }
}

template <template <class> class Values, class T>
SAMEDICE_DEVICE void draw(const Random& call, Tiling::Tile tile, std::byte* memory) {
  const Seeding seeding = call.seeding.current();
  const SharedTile shared{memory, sizeof(T)};
  if (call.distribution.portable) {
    call.fill.in_order(tile, shared, [&](std::uint64_t index) {
      return Values<T>::portable(
          call.distribution, [&](int use) { return portable_block(call, seeding, use, index); });
    });
  } else if (seeding.splits_a_block()) {
    SAMEDICE_UNROLL_BY(1)
    for (int i = 0; i < piece_size; ++i) {
      *reinterpret_cast<T*>(shared.at(i, Tiling::lane_index())) = spoilt<T>();
    }
  } else {
    draw_grid<Values<T>>(call, seeding, tile, shared);
  }
}

enum class Types { floating, any, keys };

template <template <class> class Values, Types types>
SAMEDICE_KERNEL(Tiling::most_threads, 6)
void random_kernel(SAMEDICE_CONSTANT Random call) {
  const Fill& fill = call.fill;
  const Tiling::Tile tile = fill.tiling.tile();
  const Piece piece = fill.tiling.piece(tile);
  if (ballot(!piece.empty()) == 0) return;
  std::byte* const memory = warp_memory(fill.out.slot_end());
  const auto draw_as = [&]<class T>(T) { draw<Values, T>(call, tile, memory); };
  if constexpr (types == Types::keys) {
    draw_as(std::uint64_t{});
  } else if constexpr (types == Types::any) {
    visit_any(call.distribution.dtype, draw_as);
  } else {
    visit_floating(call.distribution.dtype, draw_as);
  }
  flush(fill.out, piece, memory);
}

// Bernoulli with a tensor of probabilities.
struct Trials {
  Random random;
  Operand p;  // its tile follows the output's, and then come the words
  DType p_type;

  SAMEDICE_INLINE int warp_bytes() const { return p.slot_end() + SharedTile::bytes_for(4); }
};

SAMEDICE_KERNEL(Tiling::most_threads, 6)
void trials_kernel(SAMEDICE_CONSTANT Trials trials) {
  const Random& call = trials.random;
  const Fill& fill = call.fill;
  const plan::Distribution& d = call.distribution;
  const Tiling::Tile tile = fill.tiling.tile();
  const Piece piece = fill.tiling.piece(tile);
  const Seeding seeding = call.seeding.current();
  std::byte* const memory = warp_memory(trials.warp_bytes());
  fetch(trials.p, piece, memory);

  const SharedTile words{memory + trials.p.slot_end(), 4};
  fill.in_order(tile, words, [&](std::uint64_t index) {
    const math::GridStream grid{seeding.seed, seeding.offset, 0, 4};
    const math::Block block = d.portable
                                  ? portable_block(call, seeding, 0, index)
                                  : grid_block(grid, {static_cast<std::int64_t>(index), 0, 0});
    return four([&](int i) { return block.w[i]; });
  });
  finish_fetching();

  const int lane = Tiling::lane_index();
  std::uint32_t hits = 0, valid = 0;  // of element `lane` of each piece
  visit_floating(trials.p_type, [&]<class P>(P) {
    SAMEDICE_UNROLL_BY(2)
    for (int i = piece_size - 1; i >= 0; --i) {
      const auto p = widen(*reinterpret_cast<P*>(trials.p.tile(memory).at(i, lane)));
      const auto word = *reinterpret_cast<std::uint32_t*>(words.at(i, lane));
      const bool hit = d.portable ? math::portable_bernoulli(word, p)
                                  : math::grid_bernoulli(word, p, d.dtype == DType::f64);
      hits = hits << 1 | (hit ? 1 : 0);
      valid = valid << 1 | (p >= 0 && p <= 1 ? 1 : 0);
    }
  });
  if (!d.portable && seeding.splits_a_block()) valid = 0;
  visit_any(d.dtype, [&]<class T>(T) {
    SAMEDICE_UNROLL_BY(2)
    for (int i = 0; i < piece_size; ++i, hits >>= 1, valid >>= 1) {
      *reinterpret_cast<T*>(fill.out.tile(memory).at(i, lane)) =
          (valid & 1) != 0 ? Bernoulli<T>::outcome((hits & 1) != 0) : spoilt<T>();
    }
  });
  flush(fill.out, piece, memory);
}

struct Advance {
  std::uint64_t* offset;
  std::uint64_t increment;
};

SAMEDICE_KERNEL(warp_lanes, 1) void advance_kernel(SAMEDICE_CONSTANT Advance advance) {
  if (thread_index() == 0) store(advance.offset, load(advance.offset) + advance.increment);
}

// The stream, the output and the probabilities.
using Axes = plan::Axes<3>;

// Fills the part of the output that `axes` reach from `out`. `threads` is 0 but for a grid.
void launch(const Queue& queue, const plan::Random& plan, Axes axes, const View& out,
            std::int64_t first, std::int64_t threads, const Seeding& seeding) {
  axes.sort_by(1);
  const Random call{Fill(axes, first, threads, out), plan.distribution, seeding, plan.rounds,
                    Divisor(std::max<std::int64_t>(threads, 1))};
  const int out_bytes = call.fill.out.slot_end();
  if (const auto& p = plan.probabilities) {
    const Trials trials{call, Operand(*p, axes.joined<2>(), out, out_bytes), p->dtype};
    return queue.launch(trials_kernel, call.fill.tiling.grid(trials.warp_bytes()), trials);
  }
  const Kind kind = plan.distribution.kind;
  queue.launch(kind == Kind::uniform       ? random_kernel<Uniform, Types::floating>
               : kind == Kind::normal      ? random_kernel<Normal, Types::floating>
               : kind == Kind::exponential ? random_kernel<Exponential, Types::floating>
               : kind == Kind::key         ? random_kernel<Key, Types::keys>
               : kind == Kind::integer     ? random_kernel<Integer, Types::any>
                                           : random_kernel<Bernoulli, Types::any>,
               call.fill.tiling.grid(out_bytes), call);
}

// PyTorch fills a huge tensor in several launches. This cuts the output, whose axes are in the
// stream's order, into parts that lie in one each, so that no kernel has to find its own.
void launch_in_parts(const Queue& queue, const plan::Random& plan, const Cuda& where,
                     const Axes& axes, int level, View out, std::int64_t first) {
  const Axes::Axis& axis = axes.axis[level];
  std::int64_t span = 0;  // of the positions in one slice
  for (int k = level + 1; k < axes.rank; ++k) {
    span += (axes.axis[k].size - 1) * axes.axis[k].strides[0];
  }
  const View whole = out;
  for (std::int64_t done = 0; done < axis.size;) {
    const std::int64_t position = first + done * axis.strides[0];
    const math::GridLaunch replayed = plan.launches.at(position, plan.offset);
    const std::int64_t room = replayed.end - 1 - (position + span);
    Axes part = axes;
    std::int64_t& slices = part.axis[level].size;
    slices = room < 0 ? 1 : std::min(axis.size - done, room / axis.strides[0] + 1);
    out.data = plan::element(whole, done * axis.strides[1]);
    if (room < 0) {
      launch_in_parts(queue, plan, where, part, level + 1, out, position);
    } else {
      launch(queue, plan, part, out, position - replayed.begin, replayed.threads,
             {plan.seed, replayed.offset, where.random_state});
    }
    done += slices;
  }
}

}  // namespace

void random(const plan::Random& plan, const Cuda& where) {
  const Queue queue(where);
  if (plan.out.size() == 0) return;
  const Dims& p_strides = plan.probabilities ? plan.probabilities->strides : plan.out.strides;
  Axes axes(plan.out.shape, {&plan.positions.strides, &plan.out.strides, &p_strides});
  if (plan.deal != Deal::grid) {
    return launch(queue, plan, axes, plan.out, plan.positions.first, 0,
                  {plan.seed, plan.offset, where.random_state});
  }
  axes.sort_by(0);
  launch_in_parts(queue, plan, where, axes.joined<0, 1, 2>(), 0, plan.out, plan.positions.first);
}

void add_to_offset(std::uint64_t* offset, std::uint64_t increment, const Cuda& where) {
  Queue(where).launch(advance_kernel, {1, warp_lanes}, Advance{offset, increment});
}

}  // namespace samedice::cuda
