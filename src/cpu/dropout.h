// Dropout runs in two stages that meet in a small buffer of bits: one decides which elements stay,
// the other applies that to values. So every profile works with every type and layout.
#pragma once

#include <cstdint>

#include "cpu/block_list.h"
#include "cpu/dispatch.h"
#include "math/dropout.h"
#include "plan/dropout.h"

namespace samedice::cpu {

// Consecutive elements of each tensor. An absent addend is null.
struct ApplyRun {
  const void* input;
  const void* bias;
  const void* residual;
  void* out;
  std::int64_t count;
};

struct ApplyOptions {
  math::Scaling scaling;
  bool stream;
  // That no bf16 number, once scaled, lies halfway between two others. They then round in 3
  // instructions, not 6.
  bool untied = false;
};

// Asks for one byte of portable decisions for each block of a list.
struct PortableDraw {
  const math::KeepRule& rule;
  const BlockList& list;
  std::uint8_t* bits;
};

// The number in the stream of the block at a list's base.
SAMEDICE_INLINE std::uint64_t first_index(const BlockList& list) {
  return list.base.low - math::PortableStream{}.counter(math::Use::dropout_upper, 0).low;
}

// Asks for the decisions of a grid of width 4 or 8 from the place `first` on, within one turn.
struct GridDraw {
  const math::KeepRule& rule;
  math::GridPlace first;
  std::uint8_t* bits;
};

// The deciding kernels may write up to bit_slack bytes more than asked, except to a plane
// whose thread count is a multiple of 256.
struct DropoutKernels {
  void (*portable)(const PortableDraw& draw);
  // rule.grid.width bits for each of `threads` threads, starting at the place `first`.
  // Width 1 writes the bits of a block's four words to four planes, `plane` bytes apart.
  void (*grid)(const math::KeepRule& rule, math::GridPlace first, std::int64_t threads,
               std::uint8_t* bits, std::int64_t plane);

  // Element i is kept if bit `bit + i` is set. May read 8 bytes past the last bit.
  using Apply = void (*)(const ApplyRun& run, const std::uint8_t* bits, std::int64_t bit,
                         const ApplyOptions& options);
  // By input and output DType. Null leaves the pair to the plain path.
  Apply apply[4][4];

  // Both stages at once, so that memory is busy while Philox runs. The list has a multiple of
  // `list_step` blocks; the run has whole words of bits, and is no longer. By the DType of all
  // tensors; may be null.
  static constexpr std::int64_t list_step = 48;
  using ApplyAndDraw = void (*)(const ApplyRun& run, const std::uint8_t* bits,
                                const ApplyOptions& options, const PortableDraw& draw);
  ApplyAndDraw apply_and_draw[4];
  // The same for a grid, which has no ties to break, so that the run takes the decisions that are
  // being drawn. It has whole words of them, and no addends.
  using DrawAndApply = void (*)(const ApplyRun& run, const ApplyOptions& options,
                                const GridDraw& draw);
  DrawAndApply draw_and_apply[4];
};
SAMEDICE_DECLARE_KERNELS(DropoutKernels);

void dropout(const plan::Dropout& plan);

}  // namespace samedice::cpu
