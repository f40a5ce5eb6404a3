// Takes the place of src/cuda/intrinsics.h, which says what each of these means.
#pragma once

#include <cfloat>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "math/convert.h"
#include "simt/harness.h"
#include "simt/memory.h"
#include "simt/threads.h"

#define SAMEDICE_DEVICE inline
#define SAMEDICE_KERNEL(threads, blocks_per_sm)
#define SAMEDICE_CONSTANT const
#define SAMEDICE_UNROLL
#define SAMEDICE_UNROLL_BY(count)

namespace samedice::cuda {

inline int thread_index() { return simt::running.thread; }
inline int block_threads() { return simt::running.threads; }
inline int block_index() { return simt::running.block; }
inline int grid_blocks() { return simt::running.blocks; }

using simt::arrive_at_cluster;
using simt::copy_to_shared;
using simt::open_mailbox;
using simt::shared_memory;
using simt::sync_block;
using simt::wait_for_cluster;
using simt::wait_for_copies;
using simt::wait_for_mail;

inline void sync_warp() { simt::exchange(0); }

inline std::uint32_t ballot(bool vote) {
  const std::uint64_t* votes = simt::exchange(vote ? 1 : 0);
  std::uint32_t result = 0;
  for (int lane = 0; lane < 32; ++lane) result |= static_cast<std::uint32_t>(votes[lane]) << lane;
  return result;
}

template <class T>
T shuffle(T value, int lane) {
  static_assert(sizeof(T) <= 8);
  std::uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  std::memcpy(&value, simt::exchange(bits) + (lane & 31), sizeof value);
  return value;
}

template <class T>
T shuffle_xor(T value, int lanes) {
  return shuffle(value, thread_index() ^ lanes);
}

template <class T>
T load(const T* from, simt::Access access = simt::Access::read) {
  static_assert(16 % sizeof(T) == 0);
  T value;
  std::memcpy(&value, simt::access(from, sizeof value, access), sizeof value);
  return value;
}

template <class T>
T load_cached(const T* from) {
  return load(from, simt::Access::cached_read);
}

template <class T>
void store(T* to, T value) {
  static_assert(16 % sizeof(T) == 0);
  std::memcpy(simt::access(to, sizeof value, simt::Access::write), &value, sizeof value);
}

template <class T>
void send(int rank, T* to, const T& value, std::uint64_t* mailbox) {
  static_assert(sizeof(T) == 16);
  simt::send(rank, to, &value, mailbox);
}

inline void multiply_wide(std::uint32_t a, std::uint32_t b, std::uint32_t& high,
                          std::uint32_t& low) {
  ++simt::traffic().wide_products;
  high = static_cast<std::uint32_t>(std::uint64_t{a} * b >> 32);
  low = a * b;
}

inline float fast_exp(float x) {
  const float result = std::exp2(x * 1.44269504f);
  return result < FLT_MIN ? 0 : result;
}

using math::narrow;
using math::widen;

template <class T>
std::uint32_t narrow_pair(float low, float high) {
  return std::uint32_t{narrow<T>(high).bits} << 16 | narrow<T>(low).bits;
}

template <class T>
std::uint32_t larger_pair(std::uint32_t a, std::uint32_t b) {
  const auto larger = [=](int shift) {
    return std::fmax(widen(T{static_cast<std::uint16_t>(a >> shift)}),
                     widen(T{static_cast<std::uint16_t>(b >> shift)}));
  };
  return narrow_pair<T>(larger(0), larger(16));
}

}  // namespace samedice::cuda
