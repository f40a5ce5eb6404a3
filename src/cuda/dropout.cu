// One kernel does all of dropout. A warp starts to fetch its tile, decides while that is on its
// way, writes the mask's words, applies them in shared memory, and writes the tile out.
#include <limits>

#include "cuda/back_end.h"
#include "cuda/dropout_bits.h"
#include "cuda/tile.h"

namespace samedice::cuda {
namespace {

enum Source : std::uint8_t { input, bias, residual, sources };

struct Dropout {
  Tiling tiling;
  Decider::Plan decisions;

  std::uint8_t* mask = nullptr;
  std::int64_t mask_bytes = 0;
  StreamPositions mask_positions;

  Operand source[sources];  // an absent one has no data
  Operand out;
  DType input_type{}, out_type{};
  math::Scaling scaling;
  int warp_bytes = 0;
};

SAMEDICE_DEVICE void write_mask(const Dropout& call, const Piece& piece, std::uint32_t word) {
  if (piece.empty()) return;
  const std::int64_t at = call.mask_positions.runs.at(piece.index).offset >> 3;
  std::uint8_t* to = call.mask + at;
  if (at + 4 <= call.mask_bytes && misalignment(to) % 4 == 0) {
    return store(reinterpret_cast<std::uint32_t*>(to), word);
  }
  SAMEDICE_UNROLL_BY(1)
  for (int i = 0; i < 4 && at + i < call.mask_bytes; ++i, word >>= 8) {
    store(to + i, static_cast<std::uint8_t>(word));
  }
}

SAMEDICE_DEVICE void pad_mask(const Dropout& call) {
  if (block_index() != 0) return;
  const std::int64_t words = math::ceil_div<std::int64_t>(call.tiling.count(), piece_size);
  const std::int64_t at = 4 * words + thread_index();
  if (at < call.mask_bytes) store(call.mask + at, std::uint8_t{0});
}

// Reads `count` values, which are whole packets, from shared memory.
template <class T, class Real, int count>
SAMEDICE_DEVICE void read(const std::byte* piece, int first, Real (&values)[count]) {
  constexpr int size = Packet<T>::size;
  const auto* from = reinterpret_cast<const Packet<std::uint32_t>*>(piece + first * sizeof(T));
  SAMEDICE_UNROLL
  for (int k = 0; k < count / size; ++k) {
    const auto packet = math::bit_cast<Packet<T>>(from[k]);
    SAMEDICE_UNROLL
    for (int i = 0; i < size; ++i) values[k * size + i] = widen(packet.values[i]);
  }
}

template <class T, class Real, int count>
SAMEDICE_DEVICE void write(std::byte* piece, int first, const Real (&values)[count]) {
  constexpr int size = Packet<T>::size;
  auto* to = reinterpret_cast<Packet<std::uint32_t>*>(piece + first * sizeof(T));
  SAMEDICE_UNROLL
  for (int k = 0; k < count / size; ++k) {
    Packet<T> packet;
    if constexpr (std::is_same_v<Real, plan::RealFor<T>>) {
      packet = narrow_packet<T>(&values[k * size]);
    } else {
      SAMEDICE_UNROLL
      for (int i = 0; i < size; ++i) packet.values[i] = narrow<T>(values[k * size + i]);
    }
    to[k] = math::bit_cast<Packet<std::uint32_t>>(packet);
  }
}

// A lane works on its own piece.
template <class In, class Out, bool adds>
SAMEDICE_DEVICE void apply(const Dropout& call, std::byte* memory, std::uint32_t keeps,
                           const math::Scaling& scaling) {
  using Real = plan::RealFor<In, Out>;
  constexpr int count = std::max(Packet<In>::size, Packet<Out>::size);
  const auto scale = static_cast<Real>(scaling.scale);
  const auto piece = [&](const Operand& tensor, int bytes) {
    return SharedTile{memory + tensor.slot, bytes}.at(Tiling::lane_index());
  };
  SAMEDICE_UNROLL_BY(1)
  for (int first = 0; first < piece_size; first += count, keeps >>= count) {
    Real x[count];
    read<In>(piece(call.source[input], sizeof(In)), first, x);
    if constexpr (adds) {
      Real before[count], after[count];
      SAMEDICE_UNROLL
      for (int i = 0; i < count; ++i) before[i] = after[i] = math::no_addend;
      if (call.source[bias].data) read<In>(piece(call.source[bias], sizeof(In)), first, before);
      if (call.source[residual].data) read<Out>(piece(call.out, sizeof(Out)), first, after);
      SAMEDICE_UNROLL
      for (int i = 0; i < count; ++i) {
        x[i] = math::dropout_add_value(x[i], before[i], after[i], (keeps >> i & 1) != 0, scale,
                                       scaling.multiplies);
      }
    } else {
      SAMEDICE_UNROLL
      for (int i = 0; i < count; ++i) {
        x[i] = math::dropout_value(x[i], (keeps >> i & 1) != 0, scale, scaling.multiplies);
      }
    }
    write<Out>(piece(call.out, sizeof(Out)), first, x);
  }
}

SAMEDICE_KERNEL(Tiling::most_threads, 7)
void dropout_kernel(SAMEDICE_CONSTANT Dropout call) {
  const Tiling& tiling = call.tiling;
  const Tiling::Tile tile = tiling.tile();
  const Piece piece = tiling.piece(tile);
  pad_mask(call);
  if (ballot(!piece.empty()) == 0) return;

  const Decider decider(call.decisions);
  std::byte* const memory = warp_memory(call.warp_bytes);
  // The bias is last, because reading it through the cache makes the warp wait.
  SAMEDICE_UNROLL_BY(1)
  for (int i = 0; i < sources; ++i) {
    const Operand& tensor = call.source[i == 0 ? input : sources - i];
    if (tensor.data != nullptr) fetch(tensor, piece, memory);
  }

  const bool crossed = call.decisions.positions.crossed;
  const std::uint32_t decided =
      tiling.kind() == Tiling::Kind::turns
          ? decider.keeps_in_turns(tiling.first_thread(tile), tiling.first_turn(tile)) &
                piece.bits()
          : decider.keeps(crossed ? tiling.crossing(tile) : piece);
  const std::uint32_t other = tiling.kind() == Tiling::Kind::patches ? transposed(decided) : 0;
  if (call.mask != nullptr) {
    write_mask(call, call.mask_positions.crossed ? tiling.crossing(tile) : piece,
               call.mask_positions.crossed == crossed ? decided : other);
  }
  if (call.out.data == nullptr) return;

  const std::uint32_t keeps = decider.offset_is_bad() ? ~0u : crossed ? other : decided;
  math::Scaling scaling = call.scaling;
  if (decider.offset_is_bad()) scaling.scale = std::numeric_limits<double>::quiet_NaN();
  finish_fetching();
  const bool adds = call.source[bias].data != nullptr || call.source[residual].data != nullptr;
  visit_floating(call.input_type, [&]<class In>(In) {
    if (!adds && call.out_type == call.input_type) {
      return apply<In, In, false>(call, memory, keeps, scaling);
    }
    visit_floating(call.out_type,
                   [&]<class Out>(Out) { apply<In, Out, true>(call, memory, keeps, scaling); });
  });
  flush(call.out, piece, memory);
}

// The tensors of a walk, after the sources.
enum : std::uint8_t { in_out = sources, in_stream, in_mask, walked };

void set_decisions(Dropout& call, const plan::Dropout& plan, const Cuda& where,
                   const plan::Axes<1>& walk, Tiling::Alignment alignment) {
  const math::KeepRule& rule = plan.rule;
  const bool grid = rule.kind >= math::KeepRule::Kind::grid;
  call.tiling = Tiling::choose(walk.joined<0>(), plan.positions.first,
                               grid && rule.grid.width == 1 ? rule.grid.threads : 0, alignment);
  const bool crossed = call.tiling.kind() == Tiling::Kind::patches;
  call.decisions = {rule, plan.stored,
                    grid ? Seeding{rule.grid.seed, rule.grid.offset, where.random_state}
                         : Seeding{rule.portable.seed, rule.portable.offset, where.random_state},
                    Divisor(grid ? rule.grid.threads : 1),
                    StreamPositions(call.tiling, walk, plan.positions.first, crossed)};
}

// Has the call write the mask, if its pieces or crossings can be the mask's words.
void offer_mask(Dropout& call, std::span<std::uint8_t> mask, const plan::Axes<1>& walk,
                Tiling::Alignment alignment) {
  const auto accepts = [&](const Tiling& tiling, bool crossed) {
    if (crossed && tiling.kind() != Tiling::Kind::patches) return false;
    if (!tiling.fills_words((crossed ? tiling.crosswise(walk) : walk).joined<0>(), crossed)) {
      return false;
    }
    call.tiling = tiling;
    call.mask = mask.data();
    call.mask_bytes = std::ssize(mask);
    call.mask_positions = StreamPositions(tiling, walk, 0, crossed);
    return true;
  };
  if (accepts(call.tiling, false) || accepts(call.tiling, true)) return;
  // A replayed GPU's stream follows memory, and the mask may run across it.
  if (call.tiling.kind() == Tiling::Kind::flat) {
    accepts(Tiling::choose(walk.joined<0>(), 0, 0, alignment), true);
  }
}

void set_values(Dropout& call, const plan::Dropout::Values& values,
                const plan::Axes<walked>& walk) {
  const auto place = [&](const ConstView& view, int tensor) {
    const Operand operand(view, only(walk, tensor).joined<0>(), values.out, call.warp_bytes);
    call.warp_bytes = operand.slot_end();
    return operand;
  };
  call.source[input] = place(values.input, input);
  if (values.bias) call.source[bias] = place(*values.bias, bias);
  if (values.residual) call.source[residual] = place(*values.residual, residual);
  // Results replace the residual, or else an input of their size.
  const Operand& replaced = call.source[values.residual ? residual : input];
  call.out = replaced.element_bytes == size_of(values.out.dtype)
                 ? Operand(values.out, walk.joined<in_out>(), values.out, replaced.slot)
                 : place(values.out, in_out);
  call.input_type = values.input.dtype;
  call.out_type = values.out.dtype;
  call.scaling = values.scaling;
}

}  // namespace

void dropout(const plan::Dropout& plan, const Cuda& where) {
  const Queue queue(where);
  const Dims mask_strides = plan::broadcast_positions(plan.mask_shape).strides;

  if (plan.values && element_count(plan.shape) > 0) {
    const plan::Dropout::Values& values = *plan.values;
    plan::Axes<walked> walk(
        plan.shape,
        {&values.input.strides, values.bias ? &values.bias->strides : &values.input.strides,
         values.residual ? &values.residual->strides : &values.input.strides, &values.out.strides,
         &plan.positions.strides, &mask_strides});
    walk.sort_by(in_out);
    const auto alignment = Tiling::Alignment::of(values.out);
    Dropout call;
    set_decisions(call, plan, where, only(walk, in_stream), alignment);
    if (!plan.mask.empty() && plan.mask_shape == plan.shape) {
      offer_mask(call, plan.mask, only(walk, in_mask), alignment);
    }
    set_values(call, values, walk);
    queue.launch(dropout_kernel, call.tiling.grid(call.warp_bytes), call);
    if (call.mask != nullptr) return;
  }
  if (plan.mask.empty()) return;

  // Drawing again moves no memory. In the mask's own order, every tiling fills words.
  const plan::Axes<2> walk(plan.mask_shape, {&plan.positions.strides, &mask_strides});
  Dropout call;
  set_decisions(call, plan, where, only(walk, 0), {piece_size, 0});
  offer_mask(call, plan.mask, only(walk, 1), {piece_size, 0});
  queue.launch(dropout_kernel, call.tiling.grid(0), call);
}

}  // namespace samedice::cuda
