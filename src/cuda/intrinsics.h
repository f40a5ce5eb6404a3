// All that kernels ask of the hardware, global memory included. The test harness has a file of the
// same name, and with it runs them on a CPU.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "math/convert.h"

#define SAMEDICE_DEVICE __device__ __forceinline__
// The two numbers set a kernel's register budget: 65536 / (threads * blocks_per_sm).
#define SAMEDICE_KERNEL(threads, blocks_per_sm) __global__ __launch_bounds__(threads, blocks_per_sm)
// For a kernel's one parameter, which can then be indexed and referred to without a local copy.
#define SAMEDICE_CONSTANT const __grid_constant__
#define SAMEDICE_UNROLL _Pragma("unroll")
#define SAMEDICE_UNROLL_BY(count) SAMEDICE_PRAGMA(unroll count)
#define SAMEDICE_PRAGMA(text) _Pragma(#text)

namespace samedice::cuda {

// ---- Threads. Grids and blocks have one dimension.

SAMEDICE_DEVICE int thread_index() { return static_cast<int>(threadIdx.x); }
SAMEDICE_DEVICE int block_threads() { return static_cast<int>(blockDim.x); }
SAMEDICE_DEVICE int block_index() { return static_cast<int>(blockIdx.x); }
SAMEDICE_DEVICE int grid_blocks() { return static_cast<int>(gridDim.x); }

// Every thread of the block, or for the rest every lane of the warp, must make the call.
SAMEDICE_DEVICE void sync_block() { __syncthreads(); }
SAMEDICE_DEVICE void sync_warp() { __syncwarp(); }
SAMEDICE_DEVICE std::uint32_t ballot(bool vote) { return __ballot_sync(~0u, vote); }
template <class T>
SAMEDICE_DEVICE T shuffle(T value, int lane) {
  return __shfl_sync(~0u, value, lane);
}
template <class T>
SAMEDICE_DEVICE T shuffle_xor(T value, int lanes) {
  return __shfl_xor_sync(~0u, value, lanes);
}

// ---- Global memory: one access of 1, 2, 4, 8 or 16 bytes, aligned to its size

template <std::size_t bytes>
using WordOf = std::conditional_t<
    bytes == 16, uint4,
    std::conditional_t<
        bytes == 8, std::uint64_t,
        std::conditional_t<bytes == 4, std::uint32_t,
                           std::conditional_t<bytes == 2, std::uint16_t, std::uint8_t>>>>;

template <class T>
SAMEDICE_DEVICE T load(const T* from) {
  __builtin_assume(__isGlobal(from));
  return math::bit_cast<T>(*reinterpret_cast<const WordOf<sizeof(T)>*>(from));
}

// For what many threads read and this kernel does not write.
template <class T>
SAMEDICE_DEVICE T load_cached(const T* from) {
  return math::bit_cast<T>(__ldg(reinterpret_cast<const WordOf<sizeof(T)>*>(from)));
}

template <class T>
SAMEDICE_DEVICE void store(T* to, T value) {
  __builtin_assume(__isGlobal(to));
  *reinterpret_cast<WordOf<sizeof(T)>*>(to) = math::bit_cast<WordOf<sizeof(T)>>(value);
}

// ---- Shared memory: the launch's shared_bytes, aligned to 16

SAMEDICE_DEVICE std::byte* shared_memory() {
  extern __shared__ uint4 samedice_shared[];
  return reinterpret_cast<std::byte*>(samedice_shared);
}

SAMEDICE_DEVICE unsigned shared_address(const void* shared) {
  return static_cast<unsigned>(__cvta_generic_to_shared(shared));
}

// Starts a copy of 16 bytes that bypasses the registers. wait_for_copies() ends this thread's.
SAMEDICE_DEVICE void copy_to_shared(void* to, const void* from) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)),
               "l"(__cvta_generic_to_global(from))
               : "memory");
#else
  *static_cast<uint4*>(to) = load(static_cast<const uint4*>(from));
#endif
}

SAMEDICE_DEVICE void wait_for_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

// ---- Clusters of neighbouring blocks, where Queue::has_clusters() says so
//
// Blocks talk only through mailboxes. Any other way needs a release at the cluster's scope, which
// becomes a barrier on all of the device's memory.

#define SAMEDICE_HAS_MAILBOXES (__CUDA_ARCH__ >= 900 && CUDART_VERSION >= 12010)

// For one thread. The mailbox is in shared memory, and serves once, for exactly so many bytes.
SAMEDICE_DEVICE void open_mailbox([[maybe_unused]] std::uint64_t* mailbox,
                                  [[maybe_unused]] int bytes) {
#if SAMEDICE_HAS_MAILBOXES
  asm volatile(
      "mbarrier.init.shared::cta.b64 [%0], 1;\n"
      "fence.mbarrier_init.release.cluster;\n"
      "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
      :
      : "r"(shared_address(mailbox)), "r"(bytes)
      : "memory");
#endif
}

// Every thread calls these in turn. After them all blocks have started, and the mailboxes that
// were opened before are open to all. Nothing else becomes visible.
SAMEDICE_DEVICE void arrive_at_cluster() {
#if SAMEDICE_HAS_MAILBOXES
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
#endif
}
SAMEDICE_DEVICE void wait_for_cluster() {
#if SAMEDICE_HAS_MAILBOXES
  asm volatile("barrier.cluster.wait;" ::: "memory");
#endif
}

// Stores 16 bytes at the same place in the shared memory of block `rank`, whose mailbox then
// counts them. That count is a release, and wait_for_mail() is its acquire.
template <class T>
SAMEDICE_DEVICE void send([[maybe_unused]] int rank, [[maybe_unused]] T* to, const T& value,
                          [[maybe_unused]] std::uint64_t* mailbox) {
  [[maybe_unused]] const auto words = math::bit_cast<uint4>(value);
#if SAMEDICE_HAS_MAILBOXES
  asm volatile(
      "{ .reg .b32 to, box;\n"
      "mapa.shared::cluster.u32 to, %0, %2;\n"
      "mapa.shared::cluster.u32 box, %1, %2;\n"
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32"
      " [to], {%3, %4, %5, %6}, [box]; }"
      :
      : "r"(shared_address(to)), "r"(shared_address(mailbox)), "r"(rank), "r"(words.x),
        "r"(words.y), "r"(words.z), "r"(words.w)
      : "memory");
#endif
}

// Until all the bytes have arrived. A block must not end before that.
SAMEDICE_DEVICE void wait_for_mail([[maybe_unused]] std::uint64_t* mailbox) {
  for (unsigned arrived = 0; arrived == 0;) {
    arrived = 1;
#if SAMEDICE_HAS_MAILBOXES
    asm volatile(
        "{ .reg .pred p;\n"
        "mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 p, [%1], 0;\n"
        "selp.u32 %0, 1, 0, p; }"
        : "=r"(arrived)
        : "r"(shared_address(mailbox))
        : "memory");
#endif
  }
}

// ---- Arithmetic

// In C++, a chain of these is widened to 64 bits and costs an addition more each.
SAMEDICE_DEVICE void multiply_wide(std::uint32_t a, std::uint32_t b, std::uint32_t& high,
                                   std::uint32_t& low) {
  asm("{ .reg .b64 t; mul.wide.u32 t, %2, %3; mov.b64 {%0, %1}, t; }"
      : "=r"(low), "=r"(high)
      : "r"(a), "r"(b));
}

// Off by up to 2 + 1.2 |x| units in the last place, and 0 in place of a subnormal.
SAMEDICE_DEVICE float fast_exp(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x * 1.44269504f));
  return result;
}

// math::widen and math::narrow in one instruction. They differ only in a NaN's payload.
template <class T>
SAMEDICE_DEVICE auto widen(T x) {
  if constexpr (std::is_same_v<T, Float16>) {
    float result;
    asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(x.bits));
    return result;
  } else {
    return math::widen(x);
  }
}

template <class T, class Real>
SAMEDICE_DEVICE T narrow(Real x) {
  [[maybe_unused]] constexpr bool single = std::is_same_v<Real, float>;
  if constexpr (single && std::is_same_v<T, Float16>) {
    T result;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(x));
    return result;
#if __CUDA_ARCH__ >= 800
  } else if constexpr (single && std::is_same_v<T, BFloat16>) {
    T result;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(result.bits) : "f"(x));
    return result;
#endif
  } else {
    return math::narrow<T>(x);
  }
}

// Two at once into 16 bits each, `low` first. Conversions issue at a fraction of the usual rate.
template <class T>
SAMEDICE_DEVICE std::uint32_t narrow_pair(float low, float high) {
#if __CUDA_ARCH__ >= 800
  std::uint32_t result;
  if constexpr (std::is_same_v<T, Float16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(result) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(result) : "f"(high), "f"(low));
  }
  return result;
#else
  return std::uint32_t{narrow<T>(high).bits} << 16 | narrow<T>(low).bits;
#endif
}

// std::fmax on each half.
template <class T>
SAMEDICE_DEVICE std::uint32_t larger_pair(std::uint32_t a, std::uint32_t b) {
#if __CUDA_ARCH__ >= 800
  std::uint32_t result;
  if constexpr (std::is_same_v<T, Float16>) {
    asm("max.f16x2 %0, %1, %2;" : "=r"(result) : "r"(a), "r"(b));
  } else {
    asm("max.bf16x2 %0, %1, %2;" : "=r"(result) : "r"(a), "r"(b));
  }
  return result;
#else
  const auto larger = [=](int shift) {
    return std::fmax(widen(T{static_cast<std::uint16_t>(a >> shift)}),
                     widen(T{static_cast<std::uint16_t>(b >> shift)}));
  };
  return narrow_pair<T>(larger(0), larger(16));
#endif
}

}  // namespace samedice::cuda
