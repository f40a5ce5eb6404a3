// "A copy", the yardstick of the benchmarks: a SIMD loop with ordinary loads and stores.
// memcpy is no yardstick, since above some size it switches to non-temporal stores.
#pragma once

#include <cstdint>
#include <cstring>

namespace samedice::bench {

template <int width>
inline __attribute__((always_inline)) void copy_by(const char* from, char* to, std::int64_t bytes) {
  typedef char Vector __attribute__((vector_size(width), aligned(1)));
  std::int64_t i = 0;
  for (; i + width <= bytes; i += width) {
    *reinterpret_cast<Vector*>(to + i) = *reinterpret_cast<const Vector*>(from + i);
    asm volatile("" ::: "memory");  // or the compiler turns the loop into memcpy
  }
  std::memcpy(to + i, from + i, bytes - i);
}

#if defined(__x86_64__)
__attribute__((target("avx512bw"))) inline void copy_avx512(const char* from, char* to,
                                                            std::int64_t bytes) {
  copy_by<64>(from, to, bytes);
}
__attribute__((target("avx2"))) inline void copy_avx2(const char* from, char* to,
                                                      std::int64_t bytes) {
  copy_by<32>(from, to, bytes);
}
#endif

// With the widest vectors that the CPU has.
inline void plain_copy(const void* input, void* out, std::int64_t bytes) {
  const auto* from = static_cast<const char*>(input);
  auto* to = static_cast<char*>(out);
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512bw")) return copy_avx512(from, to, bytes);
  if (__builtin_cpu_supports("avx2")) return copy_avx2(from, to, bytes);
#endif
  copy_by<16>(from, to, bytes);
}

}  // namespace samedice::bench
