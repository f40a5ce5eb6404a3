// Raw Philox4x32 output.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "samedice/cuda.h"
#include "samedice/export.h"
#include "samedice/view.h"

namespace samedice {

struct PhiloxOptions {
  std::array<std::uint32_t, 2> key{};
  // 128 bits, least significant word first. Carries run through all of them.
  std::array<std::uint32_t, 4> counter{};
  int rounds = 10;  // 7 or 10
  // Not 0 selects stride mode: `out` is [rows, columns], and element (r, c) is number
  // r * stride + c of the sequence. Both stride and columns are multiples of 4, stride >= columns.
  std::int64_t stride = 0;
  // Says that `out` is one piece of a fill too large for the cache. It is written around the cache,
  // and the call does not wait for that: before another thread reads it, this one must pass a full
  // fence, such as std::atomic_thread_fence(std::memory_order_seq_cst).
  bool streaming = false;
  std::optional<Cuda> cuda{};  // absent means the CPU
};

// Fills `out` (u32, i32 or f32) in row-major order. Number i is word i % 4 of the block at
// counter + i / 4. Integers get the word's bits; a float is its low 23 bits times 2^-23.
SAMEDICE_API void philox(const View& out, const PhiloxOptions& options = {});

}  // namespace samedice
