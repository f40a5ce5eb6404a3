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

// Puts `count` bits at bit `at` of `to`, keeping those before and spoiling up to 8 bytes after.
// next(done) returns the bits from `done` on, of which 56 are used.
template <class Next>
void append_words(std::uint8_t* to, std::int64_t at, std::int64_t count, Next next) {
  to += at / 8;
  const int shift = static_cast<int>(at % 8);
  const std::uint64_t below = (std::uint64_t{1} << shift) - 1;
  std::uint64_t carry = shift == 0 ? 0 : *to & below;
  for (std::int64_t done = 0; done < count; done += 56, to += 7) {
    const std::uint64_t word = next(done) << shift | carry;
    store_word(to, word);
    carry = word >> 56 & below;
  }
}

// Reads up to 8 bytes past the last bit of `from`.
inline void append_bits(std::uint8_t* to, std::int64_t at, const std::uint8_t* from,
                        std::int64_t from_bit, std::int64_t count) {
  from += from_bit / 8;
  append_words(to, at, count, [from, shift = from_bit % 8](std::int64_t done) {
    return load_word(from + done / 8) >> shift;
  });
}

inline void append_same(std::uint8_t* to, std::int64_t at, bool bit, std::int64_t count) {
  append_words(to, at, count, [bit](std::int64_t) { return bit ? ~std::uint64_t{0} : 0; });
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

}  // namespace samedice::cpu
