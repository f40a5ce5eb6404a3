// The 16 bytes that one thread moves at a time.
#pragma once

#include <cstdint>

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
