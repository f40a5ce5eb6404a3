// Which elements dropout keeps, and what becomes of them.
#pragma once

#include <cstdint>

#include "math/grid_launches.h"
#include "math/grid_stream.h"
#include "math/portable_stream.h"

namespace samedice::math {

struct KeepRule {
  enum class Kind : std::uint8_t {
    all,
    none,
    portable,  // kept when the 32-bit draw is at least `threshold`
    grid,      // kept when the word is below `threshold`
    grid_f64,  // kept when the f64 uniform is below `keep`
  };
  Kind kind = Kind::all;
  PortableStream portable{};
  GridStream grid{};
  std::uint32_t threshold = 0;
  double keep = 1;
  // If these split, each part has a grid of its own, and `grid` has the offset of the whole call.
  GridLaunches launches{};
};

// The rule of one launch, for positions that count from its beginning.
SAMEDICE_INLINE KeepRule within(KeepRule rule, const GridLaunch& launch) {
  rule.grid.offset = launch.offset;
  rule.grid.threads = launch.threads;
  rule.launches = {};
  return rule;
}

// For p below 1.
SAMEDICE_INLINE std::uint32_t portable_threshold(double p) {
  return static_cast<std::uint32_t>(p * 0x1p32);
}

// The mask byte of the eight draws whose halves are in these blocks.
SAMEDICE_INLINE std::uint8_t portable_keep_byte(const Block& upper, const Block& lower,
                                                std::uint32_t threshold) {
  unsigned byte = 0;
  for (int slot = 0; slot < 8; ++slot) {
    const std::uint32_t draw = slot_of(upper, slot) << 16 | slot_of(lower, slot);
    byte |= (draw >= threshold ? 1u : 0u) << slot;
  }
  return static_cast<std::uint8_t>(byte);
}

// The mask byte of elements 8 * index to 8 * index + 7.
SAMEDICE_INLINE std::uint8_t portable_keep_byte(const PortableStream& stream,
                                                std::uint32_t threshold, std::uint64_t index) {
  const Block upper = stream.block(Use::dropout_upper, index);
  // The lower half decides only a tie, once in 65,536 elements.
  bool tied = false;
  for (int slot = 0; slot < 8; ++slot) tied |= slot_of(upper, slot) == threshold >> 16;
  return portable_keep_byte(upper, tied ? stream.block(Use::dropout_lower, index) : Block{},
                            threshold);
}

// One decision of a grid of width 1. Selects, since an index would force a GPU to store the
// block.
SAMEDICE_INLINE bool grid_keeps(const KeepRule& rule, std::int64_t thread, std::int64_t turn) {
  const bool wide = rule.kind == KeepRule::Kind::grid_f64;
  const GridPlace at =
      wide ? GridStream::place_f64(thread, turn) : rule.grid.place(thread, turn, 0);
  const Block block = rule.grid.block(at.thread, at.step);
  const std::uint32_t even = at.word < 2 ? block.w[0] : block.w[2];
  const std::uint32_t odd = at.word < 2 ? block.w[1] : block.w[3];
  if (wide) return grid_bernoulli_f64(even, odd, rule.keep);
  return (at.word % 2 == 0 ? even : odd) < rule.threshold;
}

struct Scaling {
  double scale = 1;  // rounded to f32 unless a tensor is f64
  // PyTorch multiplies a dropped element by 0, so -3 gives -0 and an infinity NaN. Otherwise +0.
  bool multiplies = false;
};

template <class Real>
SAMEDICE_INLINE Real dropout_value(Real x, bool kept, Real scale, bool multiplies) {
  if (kept) return x * scale;
  return multiplies ? x * Real{0} : Real{0};
}

// Stands for an absent bias or residual. Adding +0 instead would turn -0 into +0.
inline constexpr float no_addend = -0.0f;

// Three operations, each rounded to Real and none fused, so f32 and f64 tensors get the bits of the
// separate calls. A 16-bit output is rounded once, from this.
template <class Real>
SAMEDICE_INLINE Real dropout_add_value(Real x, Real bias, Real residual, bool kept, Real scale,
                                       bool multiplies) {
  return dropout_value(x + bias, kept, scale, multiplies) + residual;
}

}  // namespace samedice::math
