#include "cpu/bit_matrix.h"

#include <algorithm>

#include "cpu/bits.h"

namespace samedice::cpu {
namespace {

// Exchanges bit j of word i with bit i of word j, by swapping ever smaller quarters.
void transpose_square(std::uint64_t (&words)[64]) {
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

std::int64_t transpose_by_squares(const std::uint8_t* from, std::int64_t rows, std::int64_t columns,
                                  std::uint8_t* to) {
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
      transpose_square(square);
      for (std::int64_t c = 0; c < std::min<std::int64_t>(64, columns - column); ++c) {
        store_word(to + ((column + c) * pitch + row) / 8, square[c]);
      }
    }
  }
  return pitch;
}

// A word loaded at any bit has at least this many good ones.
constexpr std::int64_t usable = 56;

std::uint64_t bits_at(const std::uint8_t* from, std::uint64_t bit) {
  return load_word(from + bit / 8) >> bit % 8;
}

class BitWriter {
 public:
  explicit BitWriter(std::uint8_t* to) : to_(to) {}

  // `bits` must be 0 above `count`, which is at most `usable`.
  void put(std::uint64_t bits, std::uint64_t count) {
    pending_ |= bits << filled_;
    store_word(to_, pending_);
    filled_ += count;
    to_ += filled_ / 8;
    pending_ >>= filled_ / 8 * 8;
    filled_ %= 8;
  }

 private:
  std::uint8_t* to_;
  std::uint64_t pending_ = 0, filled_ = 0;
};

// Moves `count` bits between places i and i * stride, in groups that halve or double at each step.
template <int steps>
struct Spreader {
  explicit Spreader(std::int64_t apart) : stride(apart), count(usable / apart) {
    for (int step = 0; step <= steps; ++step) {
      const std::int64_t group = std::int64_t{1} << step;
      for (std::int64_t i = 0; i < count; i += group) {
        places[step] |= ((std::uint64_t{1} << std::min(group, count - i)) - 1) << i * stride;
      }
    }
  }

  std::uint64_t spread(std::uint64_t x) const {
    x &= places[steps];
    for (int step = steps - 1; step >= 0; --step) x = (x | x << shift(step)) & places[step];
    return x;
  }

  std::uint64_t gather(std::uint64_t x) const {
    x &= places[0];
    for (int step = 0; step < steps; ++step) x = (x | x >> shift(step)) & places[step + 1];
    return x;
  }

  // A step whose group holds all the bits moves none, and its distance may be more than a word.
  std::int64_t shift(int step) const { return std::min<std::int64_t>((stride - 1) << step, 63); }

  std::int64_t stride, count;
  std::uint64_t places[steps + 1] = {};
};

// A matrix with few rows or columns would leave squares almost empty.
template <int steps>
std::int64_t transpose_thin(const std::uint8_t* from, std::int64_t rows, std::int64_t columns,
                            std::uint8_t* to) {
  const Spreader<steps> spreader(std::min(rows, columns));
  BitWriter writer(to);
  if (rows <= columns) {
    for (std::int64_t column = 0; column < columns; column += spreader.count) {
      std::uint64_t word = 0;
      for (std::int64_t row = 0; row < rows; ++row) {
        word |= spreader.spread(bits_at(from, row * columns + column)) << row;
      }
      writer.put(word, spreader.count * rows);
    }
    return rows;
  }
  for (std::int64_t column = 0; column < columns; ++column) {
    for (std::int64_t row = 0; row < rows; row += spreader.count) {
      writer.put(spreader.gather(bits_at(from, row * columns + column)), spreader.count);
    }
  }
  return (rows + spreader.count - 1) / spreader.count * spreader.count;
}

}  // namespace

std::int64_t transpose_bits(const std::uint8_t* from, std::int64_t rows, std::int64_t columns,
                            std::uint8_t* to) {
  const std::int64_t thickness = std::min(rows, columns);
  if (thickness < 2 || thickness > usable / 4) return transpose_by_squares(from, rows, columns, to);
  if (thickness < usable / 8) return transpose_thin<5>(from, rows, columns, to);
  return transpose_thin<3>(from, rows, columns, to);
}

void unpack_bits(const std::uint8_t* bits, std::int64_t count, std::uint8_t* bytes) {
  constexpr std::uint64_t ones = 0x0101010101010101;
  for (std::int64_t i = 0; 8 * i < count; ++i) {
    store_word(bytes + 8 * i, ((bits[i] * ones & 0x8040201008040201) + 0x7F * ones) >> 7 & ones);
  }
}

void pack_bits(const std::uint8_t* bytes, std::int64_t count, std::uint8_t* bits) {
  for (std::int64_t i = 0; 8 * i < count; ++i) {
    bits[i] = (load_word(bytes + 8 * i) & 0x0101010101010101) * 0x0102040810204080 >> 56;
  }
}

}  // namespace samedice::cpu
