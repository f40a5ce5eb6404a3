// Tensors of random numbers, in any profile. docs/random-streams.md defines every distribution.
//
// `out` may have any strides. Each function returns what to add to the offset before the next
// call: 1 if the profile is portable, else what the device would add.
#pragma once

#include <cstdint>
#include <optional>

#include "samedice/cuda.h"
#include "samedice/export.h"
#include "samedice/profile.h"
#include "samedice/view.h"

namespace samedice {

struct RandomOptions {
  std::uint64_t seed = 0;
  std::uint64_t offset = 0;  // a multiple of 4 unless the profile is portable
  Profile profile{};
  std::optional<Shard> shard{};
  // Checks the arguments and returns the increment without touching memory. Null data is then
  // allowed.
  bool check_only = false;
  std::optional<Cuda> cuda{};  // absent means the CPU
};

// Uniform in [0, 1), and in [low, high). `out` is f32, f16, bf16 or f64.
SAMEDICE_API std::uint64_t rand(const View& out, const RandomOptions& options);
SAMEDICE_API std::uint64_t uniform(const View& out, double low, double high,
                                   const RandomOptions& options);

// Standard normal, and normal. `out` is f32, f16, bf16 or f64.
SAMEDICE_API std::uint64_t randn(const View& out, const RandomOptions& options);
SAMEDICE_API std::uint64_t normal(const View& out, double mean, double stddev,
                                  const RandomOptions& options);

// Integers in [low, high), and in [low, last]. `out` has any type that holds them.
SAMEDICE_API std::uint64_t randint(const View& out, std::int64_t low, std::int64_t high,
                                   const RandomOptions& options);
SAMEDICE_API std::uint64_t randint_inclusive(const View& out, std::int64_t low, std::int64_t last,
                                             const RandomOptions& options);

// 1 with probability p, else 0. `out` has any type.
SAMEDICE_API std::uint64_t bernoulli(const View& out, double p, const RandomOptions& options);
// `p` is floating and has the shape of `out`; broadcast it with strides of 0. It is the very same
// view as `out`, or shares no memory with it. On a GPU, an element outside [0, 1] cannot be
// refused: its result has all bits set, which is NaN in a floating type.
SAMEDICE_API std::uint64_t bernoulli(const View& out, const ConstView& p,
                                     const RandomOptions& options);

// Exponential, with mean 1 / rate. `out` is f32, f16, bf16 or f64.
SAMEDICE_API std::uint64_t exponential(const View& out, double rate, const RandomOptions& options);

// Draws classes in proportion to floating `weights` of shape [classes] or [rows, classes]. `out` is
// i64, of shape [samples] or [rows, samples]. A shard places the weights, and holds whole rows.
//
// Weights must be finite and at least 0, and not all 0 in a row. On a GPU such a row cannot be
// refused: its samples are -1. Without replacement, classes of weight 0 come last, in order.
SAMEDICE_API std::uint64_t multinomial(const View& out, const ConstView& weights, bool replacement,
                                       const RandomOptions& options);
// What that call needs as Cuda::workspace.
SAMEDICE_API std::int64_t multinomial_workspace_bytes(const Layout& out, const Layout& weights,
                                                      bool replacement);

// A permutation of 0 to n - 1. `out` is i64, of shape [n]. There is no shard.
SAMEDICE_API std::uint64_t randperm(const View& out, const RandomOptions& options);
SAMEDICE_API std::int64_t randperm_workspace_bytes(std::int64_t n);

// Queues the addition of `increment` to the offset of a Cuda::random_state. Captured after a draw
// or a dropout, it gives each launch of the graph new numbers.
SAMEDICE_API void advance_random_state(std::uint64_t* state, std::uint64_t increment,
                                       const Cuda& cuda);

}  // namespace samedice
