// Moves a strided matrix to and from an f32 buffer, as SoftmaxKernels::gather and scatter describe.
#pragma once

#include "cpu/simd/lanes.h"
#include "cpu/softmax_kernels.h"

namespace samedice::cpu::simd {

// The even (or odd) 128-bit quarters or halves of a, then those of b.
template <bool odd>
SAMEDICE_INLINE VF alternate_blocks(VF a, VF b) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  return VF{_mm512_shuffle_f32x4(a.raw, b.raw, odd ? 0xDD : 0x88)};
#else
  return odd ? hn::ConcatUpperUpper(df, b, a) : hn::ConcatLowerLower(df, b, a);
#endif
}

// First each 4 x 4 block in place, with shuffles that stay within 128 bits, then the blocks.
SAMEDICE_INLINE void transpose(VF (&square)[lanes]) {
#pragma GCC unroll 4
  for (int k = 0; k < lanes; k += 4) {
    VF* const four = square + k;
    const V64 pairs[] = {hn::BitCast(d64, hn::InterleaveLower(df, four[0], four[1])),
                         hn::BitCast(d64, hn::InterleaveLower(df, four[2], four[3])),
                         hn::BitCast(d64, hn::InterleaveUpper(df, four[0], four[1])),
                         hn::BitCast(d64, hn::InterleaveUpper(df, four[2], four[3]))};
#pragma GCC unroll 2
    for (int j = 0; j < 4; j += 2) {
      four[j] = hn::BitCast(df, hn::InterleaveLower(d64, pairs[j], pairs[j + 1]));
      four[j + 1] = hn::BitCast(df, hn::InterleaveUpper(d64, pairs[j], pairs[j + 1]));
    }
  }
#pragma GCC unroll 2
  for (int step = 4; step < lanes; step *= 2) {
    VF next[lanes];
#pragma GCC unroll 8
    for (int k = 0; k < lanes / 2; ++k) {
      const int first = k / 4 * 8 + k % 4;
      next[k] = alternate_blocks<false>(square[first], square[first + 4]);
      next[k + lanes / 2] = alternate_blocks<true>(square[first], square[first + 4]);
    }
#pragma GCC unroll 16
    for (int k = 0; k < lanes; ++k) square[k] = next[k];
  }
}

template <class T>
SAMEDICE_INLINE void gather_straight(const T* from, Matrix matrix, float* to, std::int64_t pitch) {
  for (std::int64_t i = 0; i < matrix.size[0]; ++i) {
    for (std::int64_t j = 0; j < matrix.size[1]; j += lanes) {
      store(load(from + i * matrix.strides[0] + j, matrix.size[1] - j), to + i * pitch + j);
    }
  }
}

template <class T>
SAMEDICE_INLINE void scatter_straight(const float* from, std::int64_t pitch, T* to, Matrix matrix) {
  for (std::int64_t i = 0; i < matrix.size[0]; ++i) {
    for (std::int64_t j = 0; j < matrix.size[1]; j += lanes) {
      store(load(from + i * pitch + j), to + i * matrix.strides[0] + j, matrix.size[1] - j);
    }
  }
}

// Whether the square at (i, j) can be moved by whole vectors: it is inside the matrix, or what
// hangs over the end of one column is the start of the next.
SAMEDICE_INLINE bool whole_vectors(const Matrix& matrix, std::int64_t i, std::int64_t j) {
  const std::int64_t height = matrix.size[0];
  const std::int64_t after = matrix.size[1] - j - lanes;
  return after >= 0 && i + lanes <= height + (matrix.strides[1] == height ? after * height : 0);
}

template <class T>
SAMEDICE_INLINE void gather_transposed(const T* from, Matrix matrix, float* to,
                                       std::int64_t pitch) {
  for (std::int64_t j = 0; j < matrix.size[1]; j += lanes) {
    for (std::int64_t i = 0; i < matrix.size[0]; i += lanes) {
      const std::int64_t height = matrix.size[0] - i;
      const T* corner = from + i + j * matrix.strides[1];
      VF square[lanes];
      if (whole_vectors(matrix, i, j)) {
#pragma GCC unroll 16
        for (int k = 0; k < lanes; ++k) square[k] = load(corner + k * matrix.strides[1]);
      } else {
#pragma GCC unroll 16
        for (int k = 0; k < lanes; ++k) {
          square[k] =
              j + k < matrix.size[1] ? load(corner + k * matrix.strides[1], height) : hn::Zero(df);
        }
      }
      transpose(square);
#pragma GCC unroll 16
      for (int k = 0; k < lanes; ++k) {
        if (k < height) store(square[k], to + (i + k) * pitch + j);
      }
    }
  }
}

template <class T>
SAMEDICE_INLINE void scatter_transposed(const float* from, std::int64_t pitch, T* to,
                                        Matrix matrix) {
  for (std::int64_t j = 0; j < matrix.size[1]; j += lanes) {
    // Last square first, so that what it spills into the next column is overwritten.
    for (std::int64_t i = (matrix.size[0] - 1) / lanes * lanes; i >= 0; i -= lanes) {
      const std::int64_t height = matrix.size[0] - i;
      VF square[lanes];
#pragma GCC unroll 16
      for (int k = 0; k < lanes; ++k) {
        square[k] = k < height ? load(from + (i + k) * pitch + j) : hn::Zero(df);
      }
      transpose(square);
      T* corner = to + i + j * matrix.strides[1];
      if (whole_vectors(matrix, i, j)) {
#pragma GCC unroll 16
        for (int k = 0; k < lanes; ++k) store(square[k], corner + k * matrix.strides[1]);
      } else {
#pragma GCC unroll 16
        for (int k = 0; k < lanes; ++k) {
          if (j + k < matrix.size[1]) store(square[k], corner + k * matrix.strides[1], height);
        }
      }
    }
  }
}

}  // namespace samedice::cpu::simd
