// A warp starts to load its tile, decides while that is on its way, writes the mask's words, and
// applies them. One kernel does so for any call, through shared memory. The other keeps dense
// tensors in registers, because 16-bit ones leave no issue slots for working out addresses.
#include <limits>

#include "cuda/back_end.h"
#include "cuda/dropout_call.h"
#include "cuda/dropout_split.h"

namespace samedice::cuda {
namespace {

using Call = DropoutCall;

// One word of decisions, and what they do to values.
struct Decisions {
  std::uint32_t keeps;
  math::Scaling scaling;

  // A bad offset makes every result NaN.
  SAMEDICE_DEVICE Decisions(const Call& call, const Decider& decider, std::uint32_t word)
      : keeps(word), scaling(call.scaling) {
    if (!decider.offset_is_bad()) return;
    keeps = ~0u;
    scaling.scale = std::numeric_limits<double>::quiet_NaN();
  }
};

// Neighbouring elements that are whole packets in both types.
template <class In, class Out>
struct Group {
  using Real = plan::RealFor<In, Out>;
  static constexpr int size = std::max(Packet<In>::size, Packet<Out>::size);

  Real values[size];

  SAMEDICE_DEVICE Group() {
    SAMEDICE_UNROLL
    for (Real& value : values) value = math::no_addend;
  }

  template <class T>
  SAMEDICE_DEVICE void read(const RawPacket* from) {
    SAMEDICE_UNROLL
    for (int k = 0; k < size; k += Packet<T>::size) {
      const RawPacket packet = *from++;
      SAMEDICE_UNROLL
      for (int i = 0; i < Packet<T>::size; ++i) values[k + i] = element_of<T>(packet, i);
    }
  }

  template <bool adds>
  SAMEDICE_DEVICE void drop(std::uint32_t keeps, const math::Scaling& scaling, const Group& bias,
                            const Group& residual) {
    const auto scale = static_cast<Real>(scaling.scale);
    SAMEDICE_UNROLL
    for (int i = 0; i < size; ++i) {
      const bool kept = (keeps >> i & 1) != 0;
      values[i] = adds ? math::dropout_add_value(values[i], bias.values[i], residual.values[i],
                                                 kept, scale, scaling.multiplies)
                       : math::dropout_value(values[i], kept, scale, scaling.multiplies);
    }
  }

  SAMEDICE_DEVICE void write(RawPacket* to) const {
    SAMEDICE_UNROLL
    for (int k = 0; k < size; k += Packet<Out>::size) {
      Packet<Out> packet;
      if constexpr (std::is_same_v<Real, plan::RealFor<Out>>) {
        packet = narrow_packet<Out>(&values[k]);
      } else {
        SAMEDICE_UNROLL
        for (int i = 0; i < Packet<Out>::size; ++i) packet.values[i] = narrow<Out>(values[k + i]);
      }
      *to++ = math::bit_cast<RawPacket>(packet);
    }
  }
};

// A lane works on its own piece, in shared memory.
template <class In, class Out, bool adds>
SAMEDICE_DEVICE void apply(const Call& call, std::byte* memory, const Decisions& decisions) {
  SAMEDICE_UNROLL_BY(1)
  for (int first = 0; first < piece_size; first += Group<In, Out>::size) {
    const auto in = [&](const Operand& tensor, int bytes) {
      const SharedTile tile{memory + tensor.slot, bytes};
      return reinterpret_cast<RawPacket*>(tile.at(Tiling::lane_index(), first));
    };
    Group<In, Out> x, bias, residual;
    x.template read<In>(in(call.source[Call::input], sizeof(In)));
    if (adds && call.source[Call::bias].data != nullptr) {
      bias.template read<In>(in(call.source[Call::bias], sizeof(In)));
    }
    if (adds && call.source[Call::residual].data != nullptr) {
      residual.template read<Out>(in(call.source[Call::residual], sizeof(Out)));
    }
    x.template drop<adds>(decisions.keeps >> first, decisions.scaling, bias, residual);
    x.write(in(call.out, sizeof(Out)));
  }
}

SAMEDICE_KERNEL(Tiling::most_threads, 6)
void dropout_kernel(SAMEDICE_CONSTANT Call call) {
  const Tiling& tiling = call.tiling;
  const Tiling::Tile tile = tiling.tile();
  const Piece piece = tiling.piece(tile);
  call.pad_mask();
  if (ballot(!piece.empty()) == 0) return;

  std::byte* const memory = warp_memory(call.warp_bytes);
  // The bias is last, because the warp waits for what it reads through the cache.
  SAMEDICE_UNROLL_BY(1)
  for (const Operand& tensor : call.source) {
    if (tensor.data != nullptr) fetch(tensor, piece, memory);
  }

  const Decider decider(call.decisions);
  const bool crossed = call.decisions.positions.crossed;
  const std::uint32_t decided =
      tiling.kind() == Tiling::Kind::turns
          ? decider.keeps_in_turns(tiling.first_thread(tile), tiling.first_turn(tile)) &
                piece.bits()
          : decider.keeps(crossed ? tiling.crossing(tile) : piece);
  const std::uint32_t other = tiling.kind() == Tiling::Kind::patches ? transposed(decided) : 0;
  if (call.mask != nullptr) {
    call.write_mask(call.mask_positions.crossed ? tiling.crossing(tile) : piece,
                    call.mask_positions.crossed == crossed ? decided : other);
  }
  if (call.out.data == nullptr) return;

  const Decisions decisions(call, decider, crossed ? other : decided);
  finish_fetching();
  visit_floating(call.input_type, [&]<class In>(In) {
    if (!call.adds() && call.out_type == call.input_type) {
      return apply<In, In, false>(call, memory, decisions);
    }
    visit_floating(call.out_type,
                   [&]<class Out>(Out) { apply<In, Out, true>(call, memory, decisions); });
  });
  flush(call.out, piece, memory);
}

// A lane's share of a flat tile, in registers: every 32nd packet.
template <int bytes>
class Held {
 public:
  static constexpr int count = 2 * bytes, size = 16 / bytes;

  // `elements` of the tile, which starts at `first`, are inside the tensor.
  SAMEDICE_DEVICE Held(std::int64_t first, int elements)
      : index_(first + std::int64_t{size} * Tiling::lane_index()),
        left_(elements - size * Tiling::lane_index()) {}

  SAMEDICE_DEVICE bool has(int k) const { return k * warp_lanes * size < left_; }
  SAMEDICE_DEVICE std::int64_t index(int k) const {
    return index_ + std::int64_t{k} * warp_lanes * size;
  }
  SAMEDICE_DEVICE RawPacket* in(const Operand& tensor, int k) const {
    return reinterpret_cast<RawPacket*>(tensor.data + index(k) * bytes);
  }
  // The decisions of packet k, from the word of the lane whose piece holds it.
  SAMEDICE_DEVICE static std::uint32_t keeps(std::uint32_t word, int k) {
    const int element = Tiling::lane_index() * size;
    return shuffle(word, k * size + element / piece_size) >> element % piece_size;
  }

 private:
  std::int64_t index_;
  int left_;
};

template <int bytes, bool adds>
SAMEDICE_KERNEL(Tiling::most_threads, adds || bytes == 4 ? 5 : 6)
void dense_dropout_kernel(SAMEDICE_CONSTANT Call call) {
  constexpr int tile_size = warp_lanes * piece_size, count = Held<bytes>::count;
  const std::int64_t first = Tiling::warp_number() * tile_size;
  const std::int64_t left = call.tiling.count() - first;
  if (left <= 0) return;
  const int elements = left < tile_size ? static_cast<int>(left) : tile_size;
  const Held<bytes> held(first, elements);
  const Operand& bias = call.source[Call::bias];
  const bool has_residual = adds && call.source[Call::residual].data != nullptr;

  RawPacket inputs[count]{}, residuals[count]{};
  SAMEDICE_UNROLL
  for (int k = 0; k < count; ++k) {
    if (held.has(k)) inputs[k] = load(held.in(call.source[Call::input], k));
    if (held.has(k) && has_residual) residuals[k] = load(held.in(call.source[Call::residual], k));
  }

  const int start = Tiling::lane_index() * piece_size;
  const Piece piece{first + start, 0, std::min(elements - start, int{piece_size})};
  const Decider decider(call.decisions);
  const std::uint32_t word = decider.keeps<Held<bytes>::size>(piece);
  if (call.mask != nullptr) call.write_mask(piece, word);
  call.pad_mask();

  const Decisions decisions(call, decider, word);
  const auto apply_as = [&]<class T>(T) {
    SAMEDICE_UNROLL
    for (int k = 0; k < count; ++k) {
      const std::uint32_t keeps = held.keeps(decisions.keeps, k);
      Group<T, T> x, before, after;
      x.template read<T>(&inputs[k]);
      if (has_residual) after.template read<T>(&residuals[k]);
      if (adds && bias.data != nullptr && held.has(k)) {
        const auto packet = load_cached(reinterpret_cast<RawPacket*>(bias.element(held.index(k))));
        before.template read<T>(&packet);
      }
      x.template drop<adds>(keeps, decisions.scaling, before, after);
      RawPacket result;
      x.write(&result);
      if (held.has(k)) store(held.in(call.out, k), result);
    }
  };
  if constexpr (bytes == 4) {
    apply_as(float{});
  } else {
    call.input_type == DType::bf16 ? apply_as(BFloat16{}) : apply_as(Float16{});
  }
}

void launch(const Queue& queue, const Call& call) {
  // Wider work would need more registers, and has issue slots to spare.
  const int bytes = call.is_dense() ? call.out.element_bytes : 0;
  if (bytes == 2) {
    queue.launch(call.adds() ? dense_dropout_kernel<2, true> : dense_dropout_kernel<2, false>,
                 call.tiling.grid(0), call);
  } else if (bytes == 4 && !call.adds()) {
    queue.launch(dense_dropout_kernel<4, false>, call.tiling.grid(0), call);
  } else {
    queue.launch(dropout_kernel, call.tiling.grid(call.warp_bytes), call);
  }
}

}  // namespace

void dropout(const plan::Dropout& plan, const Cuda& where) {
  if (plan.rule.launches.split()) return dropout_split(plan, where);
  const Queue queue(where);
  if (plan.values && element_count(plan.shape) > 0) {
    const Call call = Call::for_values(plan, where);
    launch(queue, call);
    if (call.mask != nullptr) return;
  }
  // The values' decisions are drawn again, which moves less memory than reading this mask would.
  if (!plan.mask.empty()) launch(queue, Call::for_mask(plan, where));
}

}  // namespace samedice::cuda
