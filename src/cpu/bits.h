// Strings of bits, least significant first.
#pragma once

#include <algorithm>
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

// Exchanges bit j of word i with bit i of word j, by swapping ever smaller quarters.
inline void transpose_bits(std::uint64_t (&words)[64]) {
  std::uint64_t low = 0xFFFFFFFF;
#pragma GCC unroll 6
  for (int half = 32; half > 0; half /= 2, low ^= low << half) {
    for (int base = 0; base < 64; base += 2 * half) {
      for (int i = base; i < base + half; ++i) {
        const std::uint64_t differ = (words[i] >> half ^ words[i + half]) & low;
        words[i] ^= differ << half;
        words[i + half] ^= differ;
      }
    }
  }
}

// Transposes a matrix whose rows follow each other with no gap. Those of the result are whole words
// apart; it returns by how many bits.
inline std::int64_t transpose_bits(const std::uint8_t* from, std::int64_t rows,
                                   std::int64_t columns, std::uint8_t* to) {
  const std::int64_t pitch = (rows + 63) / 64 * 64;
  for (std::int64_t column = 0; column < columns; column += 64) {
    for (std::int64_t row = 0; row < rows; row += 64) {
      std::uint64_t square[64];
      const std::int64_t height = std::min<std::int64_t>(64, rows - row);
      for (std::int64_t r = 0; r < height; ++r) {
        const std::uint64_t bit = (row + r) * columns + column;
        const std::uint8_t* bytes = from + bit / 8;
        square[r] = load_word(bytes) >> bit % 8 | load_word(bytes + 1) << (8 - bit % 8);
      }
      std::fill(square + height, square + 64, 0);
      transpose_bits(square);
      for (std::int64_t c = 0; c < std::min<std::int64_t>(64, columns - column); ++c) {
        store_word(to + ((column + c) * pitch + row) / 8, square[c]);
      }
    }
  }
  return pitch;
}

// Between bits and bytes of 0 or 1, eight at a time.
inline void unpack_bits(const std::uint8_t* bits, std::int64_t count, std::uint8_t* bytes) {
  constexpr std::uint64_t ones = 0x0101010101010101;
  for (std::int64_t i = 0; 8 * i < count; ++i) {
    store_word(bytes + 8 * i, ((bits[i] * ones & 0x8040201008040201) + 0x7F * ones) >> 7 & ones);
  }
}

inline void pack_bits(const std::uint8_t* bytes, std::int64_t count, std::uint8_t* bits) {
  for (std::int64_t i = 0; 8 * i < count; ++i) {
    bits[i] = (load_word(bytes + 8 * i) & 0x0101010101010101) * 0x0102040810204080 >> 56;
  }
}

}  // namespace samedice::cpu
