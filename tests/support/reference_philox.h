// Philox4x32 from its published description. Shares no code with the library.
#pragma once

#include <array>
#include <cstdint>

namespace samedice::test {

// The counter is high * 2^64 + low.
inline std::array<std::uint32_t, 4> reference_philox(std::uint64_t key, std::uint64_t low,
                                                     std::uint64_t high, int rounds = 10) {
  constexpr std::uint64_t word = 0xFFFFFFFF;
  std::uint64_t a = low & word, b = low >> 32, c = high & word, d = high >> 32;
  std::uint64_t k0 = key & word, k1 = key >> 32;
  for (int round = 0; round < rounds; ++round) {
    const std::uint64_t p = a * 0xD2511F53, q = c * 0xCD9E8D57;
    a = q >> 32 ^ b ^ k0;
    b = q & word;
    c = p >> 32 ^ d ^ k1;
    d = p & word;
    k0 = (k0 + 0x9E3779B9) & word;
    k1 = (k1 + 0xBB67AE85) & word;
  }
  return {static_cast<std::uint32_t>(a), static_cast<std::uint32_t>(b),
          static_cast<std::uint32_t>(c), static_cast<std::uint32_t>(d)};
}

}  // namespace samedice::test
