// The 16 bytes that one thread moves at a time.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "cuda/intrinsics.h"
#include "plan/dtypes.h"

namespace samedice::cuda {

inline constexpr int warp_lanes = 32;

template <class T>
struct alignas(16) Packet {
  static constexpr int size = 16 / sizeof(T);
  T values[size];
};

// How many elements `address` is past the start of a packet.
template <class T>
SAMEDICE_INLINE int misalignment(const T* address) {
  return static_cast<int>(reinterpret_cast<std::uintptr_t>(address) % 16 / sizeof(T));
}

template <class T>
SAMEDICE_DEVICE Packet<T> load_packet(const T* from) {
  return load(reinterpret_cast<const Packet<T>*>(from));
}

template <class T>
SAMEDICE_DEVICE void store_packet(T* to, const Packet<T>& packet) {
  store(reinterpret_cast<Packet<T>*>(to), packet);
}

using RawPacket = Packet<std::uint32_t>;

// The 16 bytes that start `bytes` into `low` and go on in `high`. Selections, because registers
// cannot be indexed.
SAMEDICE_DEVICE RawPacket packet_across(RawPacket low, const RawPacket& high, unsigned bytes) {
  std::uint32_t w[8];
  SAMEDICE_UNROLL
  for (int i = 0; i < 4; ++i) w[i] = low.values[i], w[i + 4] = high.values[i];
  SAMEDICE_UNROLL
  for (int i = 0; i < 6; ++i) w[i] = (bytes & 8) != 0 ? w[i + 2] : w[i];
  SAMEDICE_UNROLL
  for (int i = 0; i < 5; ++i) w[i] = (bytes & 4) != 0 ? w[i + 1] : w[i];
  SAMEDICE_UNROLL
  for (int i = 0; i < 4; ++i) {
    low.values[i] =
        static_cast<std::uint32_t>((std::uint64_t{w[i + 1]} << 32 | w[i]) >> bytes % 4 * 8);
  }
  return low;
}

// The packet that starts at any element of `shared`, which is aligned and has a packet of slack.
// Two wide reads and some shifts cost less than narrow ones, which would meet in the same banks.
template <class T>
SAMEDICE_DEVICE RawPacket packet_from(const T* shared, int first) {
  const unsigned bytes = first * sizeof(T);
  const RawPacket* at = reinterpret_cast<const RawPacket*>(shared) + bytes / 16;
  const RawPacket low = at[0];
  if (bytes % 16 == 0) return low;
  const RawPacket high = at[1];
  return packet_across(low, high, bytes % 16);
}

// Element i, widened. A cast would first move each half of a word to a register of its own.
template <class T>
SAMEDICE_DEVICE plan::RealFor<T> element_of(const RawPacket& packet, int i) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    const std::uint32_t pair = packet.values[i / 2];
    return math::bit_cast<float>(i % 2 == 0 ? pair << 16 : pair & 0xFFFF0000);
  } else if constexpr (sizeof(T) == 2) {
    return widen(T{static_cast<std::uint16_t>(packet.values[i / 2] >> i % 2 * 16)});
  } else {
    return math::bit_cast<Packet<T>>(packet).values[i];
  }
}

// NaN only if all of them are.
template <class T>
SAMEDICE_DEVICE plan::RealFor<T> largest_in(const Packet<T>& packet) {
  if constexpr (sizeof(T) == 2) {
    const auto pairs = math::bit_cast<Packet<std::uint32_t>>(packet);
    const std::uint32_t two = larger_pair<T>(larger_pair<T>(pairs.values[0], pairs.values[1]),
                                             larger_pair<T>(pairs.values[2], pairs.values[3]));
    return std::fmax(widen(T{static_cast<std::uint16_t>(two)}),
                     widen(T{static_cast<std::uint16_t>(two >> 16)}));
  } else {
    T max = packet.values[0];
    SAMEDICE_UNROLL
    for (int i = 1; i < Packet<T>::size; ++i) max = std::fmax(max, packet.values[i]);
    return max;
  }
}

// Rounds Packet<T>::size values.
template <class T>
SAMEDICE_DEVICE Packet<T> narrow_packet(const plan::RealFor<T>* values) {
  if constexpr (sizeof(T) == 2) {
    Packet<std::uint32_t> pairs;
    SAMEDICE_UNROLL
    for (int i = 0; i < 4; ++i) pairs.values[i] = narrow_pair<T>(values[2 * i], values[2 * i + 1]);
    return math::bit_cast<Packet<T>>(pairs);
  } else {
    Packet<T> packet;
    SAMEDICE_UNROLL
    for (int i = 0; i < Packet<T>::size; ++i) packet.values[i] = values[i];
    return packet;
  }
}

}  // namespace samedice::cuda
