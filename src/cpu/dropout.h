// Dropout runs in two stages that meet in a small buffer of bits: one decides which elements stay,
// the other applies that to values. So every profile works with every type and layout.
#pragma once

#include <cstdint>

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
};

// The deciding kernels may write up to bit_slack bytes more than asked, except to a plane
// whose thread count is a multiple of 256.
struct DropoutKernels {
  // One byte for each of `blocks` blocks, from block `first`. Their low 32 bits must not wrap.
  void (*portable)(const math::KeepRule& rule, std::int64_t first, std::int64_t blocks,
                   std::uint8_t* bits);
  // The same for groups of `group` blocks; the i-th begins at block base + list[i], where base is a
  // multiple of 2^32.
  void (*portable_list)(const math::KeepRule& rule, std::int64_t base, const std::uint32_t* list,
                        std::int64_t groups, std::uint8_t* bits);
  std::int64_t group;
  // rule.grid.width bits for each of `threads` threads, from thread `first`, starting at `step`.
  // Width 1 writes the bits of a block's four words to four planes, `plane` bytes apart.
  void (*grid)(const math::KeepRule& rule, std::int64_t step, std::int64_t first,
               std::int64_t threads, std::uint8_t* bits, std::int64_t plane);

  // Element i is kept if bit `bit + i` is set. May read 8 bytes past the last bit.
  using Apply = void (*)(const ApplyRun& run, const std::uint8_t* bits, std::int64_t bit,
                         const ApplyOptions& options);
  // By input and output DType. Null leaves the pair to the plain path.
  Apply apply[4][4];
};
SAMEDICE_DECLARE_KERNELS(DropoutKernels);

void dropout(const plan::Dropout& plan);

}  // namespace samedice::cpu
