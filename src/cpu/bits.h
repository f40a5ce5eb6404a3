// Strings of bits, least significant first.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>

namespace samedice::cpu {

static_assert(std::endian::native == std::endian::little, "masks are moved as 64-bit words");

// Bytes that working buffers have beyond their bits, so that loops can move whole words and
// kernels whole steps.
inline constexpr std::int64_t bit_slack = 64;

inline std::uint64_t load_word(const std::uint8_t* bytes) {
  std::uint64_t word = 0;
  std::memcpy(&word, bytes, sizeof word);
  return word;
}

inline void store_word(std::uint8_t* bytes, std::uint64_t word) {
  std::memcpy(bytes, &word, sizeof word);
}

// Both of these put `count` bits at bit `at` of `to`. They keep the bits before, and spoil up to 32
// bytes after.

// Reads up to 33 bytes past the last bit of `from`.
inline void append_bits(std::uint8_t* to, std::uint64_t at, const std::uint8_t* from,
                        std::uint64_t from_bit, std::int64_t count) {
  // Fill the byte that `at` is in, after which whole bytes are a plain shift with no carry.
  to += at / 8;
  const auto head = static_cast<unsigned>(load_word(from + from_bit / 8) >> from_bit % 8);
  *to = static_cast<std::uint8_t>((*to & ((1u << at % 8) - 1)) | head << at % 8);
  const auto taken = static_cast<std::int64_t>(8 - at % 8);
  from_bit += taken;
  from += from_bit / 8;
  using Words = std::uint64_t __attribute__((vector_size(16)));
  for (std::int64_t byte = 0; taken + 8 * byte < count; byte += 32) {
    for (std::int64_t i = byte; i < byte + 32; i += sizeof(Words)) {
      Words here, next;
      std::memcpy(&here, from + i, sizeof here);
      std::memcpy(&next, from + i + 1, sizeof next);
      here = here >> from_bit % 8 | next << (8 - from_bit % 8);
      std::memcpy(to + 1 + i, &here, sizeof here);
    }
  }
}

inline void append_same(std::uint8_t* to, std::uint64_t at, bool bit, std::int64_t count) {
  const std::uint64_t word = bit ? ~std::uint64_t{0} : 0;
  to += at / 8;
  store_word(to, (*to & ((1u << at % 8) - 1)) | word << at % 8);
  for (std::int64_t byte = 8; 8 * byte < count + 8; byte += 8) store_word(to + byte, word);
}

}  // namespace samedice::cpu
