// Moves a tile between a tensor of any layout and shared memory, where its pieces lie in order. So
// layouts, types and profiles do not multiply each other's code, and loads hold no registers while
// Philox runs. A piece moves in packets where it can, and else an element a lane.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/tiling.h"

namespace samedice::cuda {

// One warp's copy of a tile. After each piece come 16 bytes, which spread the pieces over the
// banks and tell the other lanes how to move it.
struct SharedTile {
  struct alignas(16) Note {
    std::int64_t at;  // in bytes from the tensor's data if packed, else the piece's index
    int packed_bytes;
    std::uint32_t loose;  // the elements to move singly
  };

  std::byte* start;
  int element_bytes;

  SAMEDICE_INLINE static int bytes_for(int element_bytes) {
    return warp_lanes * (piece_size * element_bytes + 16);
  }
  SAMEDICE_DEVICE int pitch() const { return piece_size * element_bytes + 16; }
  SAMEDICE_DEVICE std::byte* at(int piece, int element = 0) const {
    const int offset = piece * pitch() + element * element_bytes;
    return start + offset;
  }
  SAMEDICE_DEVICE Note& note(int piece) const {
    return *reinterpret_cast<Note*>(at(piece, piece_size));
  }
};

// A tensor as a kernel sees it.
struct Operand {
  std::byte* data = nullptr;
  Runs runs;
  int element_bytes = 0;
  int slot = 0;  // where its tile is in a warp's shared memory
  bool written = false;
  bool repeats = false;     // it is broadcast
  bool in_packets = false;  // every run is whole, aligned packets

  Operand() = default;
  Operand(const ConstView& view, const plan::Axes<1>& walk, const View& out, int tile_slot)
      : data(static_cast<std::byte*>(const_cast<void*>(view.data))),
        runs(walk),
        element_bytes(static_cast<int>(size_of(view.dtype))),
        slot(tile_slot),
        written(view.data == out.data),
        in_packets(misalignment(data) == 0 && runs.stride() == 1) {
    for (int k = 0; k < walk.rank; ++k) {
      const auto [size, strides] = walk.axis[k];
      repeats = repeats || strides[0] == 0;
      in_packets = in_packets && (k + 1 < walk.rank ? strides[0] : size) * element_bytes % 16 == 0;
    }
  }

  SAMEDICE_INLINE int slot_end() const { return slot + SharedTile::bytes_for(element_bytes); }
  SAMEDICE_DEVICE SharedTile tile(std::byte* warp_memory) const {
    return {warp_memory + slot, element_bytes};
  }
  SAMEDICE_DEVICE std::byte* element(std::int64_t index) const {
    return data + runs.at(index).offset * element_bytes;
  }
};

SAMEDICE_DEVICE std::byte* warp_memory(int warp_bytes) {
  const int offset = Tiling::warp_index() * warp_bytes;
  return shared_memory() + offset;
}

// Calls visit(Word{}) with the unsigned type of this size.
template <class Visit>
SAMEDICE_DEVICE auto visit_word(int bytes, const Visit& visit) {
  if (bytes == 4) return visit(std::uint32_t{});
  if (bytes == 2) return visit(std::uint16_t{});
  return bytes == 8 ? visit(std::uint64_t{}) : visit(std::uint8_t{});
}

namespace tile_detail {

struct Survey {
  std::uint32_t loose_pieces;
  bool aligned;  // all the packed ones
};

// Leaves each piece's note.
SAMEDICE_DEVICE Survey survey(const Operand& tensor, const Piece& piece, SharedTile tile) {
  SharedTile::Note note{piece.index, 0, piece.bits()};
  const int bytes = piece.end * tensor.element_bytes;
  int shift = 0;
  if (piece.begin == 0 && bytes > 0 && bytes % 16 == 0 && tensor.runs.stride() == 1) {
    const Runs::Place place = tensor.runs.at(piece.index);
    const std::int64_t at = place.offset * tensor.element_bytes;
    shift = misalignment(tensor.data + at);
    // A misaligned piece is cut from the packets around it, which must be the tensor's own.
    const bool packs = shift == 0
                           ? place.left >= piece.end
                           : !tensor.written && place.before >= 16 && place.left >= piece.end + 16;
    if (packs) note = {at, bytes, 0};
  }
  tile.note(Tiling::lane_index()) = note;
  sync_warp();
  return {ballot(note.loose != 0), ballot(note.loose == 0 && shift != 0) == 0};
}

// A lane's share of a tile's packets: the same one of every few pieces. Neighbouring lanes take
// neighbouring packets.
class Packets {
 public:
  SAMEDICE_DEVICE Packets(const Operand& tensor, SharedTile tile) {
    const int count = 2 * tile.element_bytes;
    const int log_count = tile.element_bytes == 8 ? 4 : tile.element_bytes / 2 + 1;
    const int piece = Tiling::lane_index() >> log_count;
    byte_ = (Tiling::lane_index() & (count - 1)) * 16;
    step_ = (warp_lanes >> log_count) * tile.pitch();
    data_ = tensor.data;
    shared_ = tile.at(piece) + byte_;
    note_ = tile.at(piece, piece_size);
    pairs_ = tile.element_bytes;
  }

  struct One {
    std::byte *global, *shared;
    bool exists;
  };

  // Calls visit(a, b) with two at a time.
  template <class Visit>
  SAMEDICE_DEVICE void for_each_pair(const Visit& visit) const {
    SAMEDICE_UNROLL_BY(1)
    for (int i = 0, offset = 0; i < pairs_; ++i, offset += 2 * step_) {
      visit(at(offset), at(offset + step_));
    }
  }

 private:
  SAMEDICE_DEVICE One at(int offset) const {
    const auto note =
        math::bit_cast<SharedTile::Note>(*reinterpret_cast<RawPacket*>(note_ + offset));
    return {data_ + (note.at + byte_), shared_ + offset, byte_ < note.packed_bytes};
  }

  std::byte *data_, *shared_, *note_;
  int byte_, step_, pairs_;
};

// Sixteen bytes at any even address, from the two packets that hold them.
struct Straddle {
  RawPacket low{}, high{};
  int shift = 0;

  SAMEDICE_DEVICE explicit Straddle(const Packets::One& packet) {
    if (!packet.exists) return;
    shift = misalignment(packet.global);
    const auto* from = reinterpret_cast<const RawPacket*>(packet.global - shift);
    low = load_cached(from);
    if (shift != 0) high = load_cached(from + 1);
  }

  SAMEDICE_DEVICE RawPacket cut() const { return packet_across(low, high, shift); }
};

SAMEDICE_DEVICE void fetch_loose(const Operand& tensor, SharedTile tile, std::uint32_t pieces) {
  constexpr int in_flight = 4;
  const int lane = Tiling::lane_index();
  SAMEDICE_UNROLL_BY(1)
  for (int first = 0; pieces != 0; first += in_flight, pieces >>= in_flight) {
    if (pieces % (1 << in_flight) == 0) continue;
    std::uint64_t values[in_flight] = {};
    SAMEDICE_UNROLL
    for (int i = 0; i < in_flight; ++i) {
      const SharedTile::Note note = tile.note(first + i);
      if ((note.loose >> lane & 1) == 0) continue;
      const std::byte* from = tensor.element(note.at + lane);
      values[i] = visit_word(tile.element_bytes, [&]<class Word>(Word) -> std::uint64_t {
        return load(reinterpret_cast<const Word*>(from));
      });
    }
    SAMEDICE_UNROLL
    for (int i = 0; i < in_flight; ++i) {
      if ((pieces >> i & 1) == 0) continue;
      visit_word(tile.element_bytes, [&]<class Word>(Word) {
        *reinterpret_cast<Word*>(tile.at(first + i, lane)) = static_cast<Word>(values[i]);
      });
    }
  }
}

}  // namespace tile_detail

// Starts to read a floating tensor's tile. finish_fetching() waits for all that were started.
SAMEDICE_DEVICE void fetch(const Operand& tensor, const Piece& piece, std::byte* warp_memory) {
  using namespace tile_detail;
  const SharedTile tile = tensor.tile(warp_memory);
  const Survey found = survey(tensor, piece, tile);
  const Packets packets(tensor, tile);
  if (found.aligned && !tensor.repeats) {
    packets.for_each_pair([](const Packets::One& a, const Packets::One& b) {
      if (a.exists) copy_to_shared(a.shared, a.global);
      if (b.exists) copy_to_shared(b.shared, b.global);
    });
  } else {
    packets.for_each_pair([](const Packets::One& a, const Packets::One& b) {
      const Straddle first(a), second(b);
      if (a.exists) *reinterpret_cast<RawPacket*>(a.shared) = first.cut();
      if (b.exists) *reinterpret_cast<RawPacket*>(b.shared) = second.cut();
    });
  }
  fetch_loose(tensor, tile, found.loose_pieces);
}

SAMEDICE_DEVICE void finish_fetching() {
  wait_for_copies();
  sync_warp();
}

// Writes the output's tile, to which any lane may have just contributed.
SAMEDICE_DEVICE void flush(const Operand& out, const Piece& piece, std::byte* warp_memory) {
  using namespace tile_detail;
  const SharedTile tile = out.tile(warp_memory);
  std::uint32_t pieces = survey(out, piece, tile).loose_pieces;
  Packets(out, tile).for_each_pair([](const Packets::One& a, const Packets::One& b) {
    const RawPacket first = *reinterpret_cast<RawPacket*>(a.shared);
    const RawPacket second = *reinterpret_cast<RawPacket*>(b.shared);
    if (a.exists) store(reinterpret_cast<RawPacket*>(a.global), first);
    if (b.exists) store(reinterpret_cast<RawPacket*>(b.global), second);
  });
  const int lane = Tiling::lane_index();
  SAMEDICE_UNROLL_BY(1)
  for (int i = 0; pieces != 0; ++i, pieces >>= 1) {
    const SharedTile::Note note = tile.note(i);
    if ((note.loose >> lane & 1) == 0) continue;
    std::byte* to = out.element(note.at + lane);
    visit_word(tile.element_bytes, [&]<class Word>(Word) {
      store(reinterpret_cast<Word*>(to), *reinterpret_cast<Word*>(tile.at(i, lane)));
    });
  }
}

}  // namespace samedice::cuda
