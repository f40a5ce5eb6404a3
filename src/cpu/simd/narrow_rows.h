// Transposes rows of a few elements that follow each other without gaps, a vector of rows at a
// time. Each perfect shuffle moves one bit of the row's number from the top of an element's place
// to the bottom. With AVX-512, which makes any vector of two others in one instruction, that takes
// half the instructions of transposing in squares.
#pragma once

#include <utility>

#include "cpu/simd/reals.h"

namespace samedice::cpu::simd {

inline constexpr int narrow_height = isa == Isa::avx512 ? 16 : 0;

enum class Shuffle { zip, unzip };

// Vector k after one shuffle of all n.
template <Shuffle kind, int k, class Raw, int n, std::size_t... lane>
SAMEDICE_INLINE Raw shuffled(const Raw (&v)[n], std::index_sequence<lane...> /*lanes*/) {
  constexpr int half = sizeof...(lane) / 2;
  if constexpr (kind == Shuffle::zip) {
    const Raw a = v[k / 2], b = v[(k + n) / 2];
    return Raw{(lane % 2 == 0 ? a[k % 2 * half + lane / 2] : b[(k + n) % 2 * half + lane / 2])...};
  } else {
    const Raw a = v[2 * k % n], b = v[(2 * k + 1) % n];
    return Raw{
        (lane < half ? a[lane % half * 2 + 2 * k / n] : b[lane % half * 2 + (2 * k + 1) / n])...};
  }
}

template <Shuffle kind, class Real, int... k>
static void shuffle_groups(const Real* from, Real* to, std::int64_t pitch, std::int64_t rows) {
  constexpr std::int64_t width = lanes_of<Real>, n = sizeof...(k);
  constexpr bool zips = kind == Shuffle::zip;
  using Raw = decltype(Reals<Real>::raw);
  for (std::int64_t r = 0; r < rows; r += width) {
    const auto in_rows = [=](int i) { return r * n + i * width; };
    const auto in_buffer = [=](int i) { return i * pitch + r; };
    Raw v[] = {load(from + (zips ? in_rows(k) : in_buffer(k))).raw...};
    SAMEDICE_UNROLL for (int bit = 1; bit < width; bit *= 2) {
      const Raw next[] = {shuffled<kind, k>(v, std::make_index_sequence<width>())...};
      ((v[k] = next[k]), ...);
    }
    (store(Reals<Real>{v[k]}, to + (zips ? in_buffer(k) : in_rows(k))), ...);
  }
}

// Zips whole vectors of rows into a buffer that has element i of row r at i * pitch + r, or unzips
// them from there. `height` is a row's length, from 2 to narrow_height.
template <Shuffle kind, class Real, int n = 2>
SAMEDICE_INLINE void transpose_narrow(const Real* from, Real* to, std::int64_t pitch,
                                      std::int64_t height, std::int64_t rows) {
  if constexpr (n <= narrow_height) {
    if (height != n) return transpose_narrow<kind, Real, n + 1>(from, to, pitch, height, rows);
    [=]<int... k>(std::integer_sequence<int, k...>) SAMEDICE_INLINE_LAMBDA {
      shuffle_groups<kind, Real, k...>(from, to, pitch, rows);
    }
    (std::make_integer_sequence<int, n>());
  }
}

}  // namespace samedice::cpu::simd
