// Dropout with a mask of one bit an element. Element i, counted in row-major order, is bit i % 8
// of byte i / 8; 1 is kept and padding is 0.
//
// Tensors are f32, f16, bf16 or f64. `out` has the input's shape and any of those types; it is
// either the very same view as the input, or shares no memory with it. docs/cpp.md is the
// guide.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "samedice/cuda.h"
#include "samedice/export.h"
#include "samedice/profile.h"
#include "samedice/view.h"

namespace samedice {

struct DropoutOptions {
  double p = 0.5;  // the probability of dropping, in [0, 1]
  std::uint64_t seed = 0;
  std::uint64_t offset = 0;  // a multiple of 4 unless the profile is portable
  Profile profile{};
  std::optional<Shard> shard{};
  // Bit k set: one decision serves all of axis k. Draws and mask are then those of a tensor with
  // size 1 on these axes.
  std::uint32_t shared_axes = 0;

  // For GPU profiles only. The input's offset in its storage, in elements, which limits PyTorch's
  // vector width.
  std::int64_t storage_offset = 0;
  // For GPU profiles only. Replays inplace=True and Dropout1d/2d/3d, which multiply by Bernoulli
  // noise instead of running the fused kernel. Shared axes imply it.
  bool bernoulli_noise = false;

  // The mask is padded to a multiple of this many bytes: 1, 2, 4, 8 or 16.
  int mask_padding = 16;
  // Checks the arguments and returns without touching memory. Null data is then allowed.
  bool check_only = false;
  std::optional<Cuda> cuda{};  // absent means the CPU
};

// The size of the mask for a tensor of this shape: by default 16 * ceil(elements / 128).
// A longer buffer is allowed, and the rest of it is left alone.
SAMEDICE_API std::int64_t dropout_mask_bytes(const Dims& shape, const DropoutOptions& options = {});

// What to add to the offset after this call, so that the next one reuses none of its random words.
SAMEDICE_API std::uint64_t dropout_safe_increment(const Layout& input,
                                                  const DropoutOptions& options);

// What the profile's device adds, for staying in step with a run there. It can be less than the
// safe increment, and the next mask then repeats a part of this one, as it does on the device.
SAMEDICE_API std::uint64_t dropout_offset_increment(const Layout& input,
                                                    const DropoutOptions& options);

SAMEDICE_API void dropout(const ConstView& input, const View& out, const DropoutOptions& options);
SAMEDICE_API void dropout(const ConstView& input, const View& out, std::span<std::uint8_t> mask,
                          const DropoutOptions& options);

// What dropout_add() adds. Each is broadcast to the input's shape, by NumPy's rules.
struct DropoutAddends {
  std::optional<ConstView> bias{};      // before dropout; it has the input's type
  std::optional<ConstView> residual{};  // after it; it has the type of `out`
};

// out = dropout(input + bias) + residual, in one pass and with the mask of dropout(input). The
// arithmetic is f32, or f64 if a tensor is, and only the result is rounded to a 16-bit type. `out`
// may be the very same view as an addend too. dropout_backward() gives the input's gradient.
SAMEDICE_API void dropout_add(const ConstView& input, const DropoutAddends& addends,
                              const View& out, const DropoutOptions& options);
SAMEDICE_API void dropout_add(const ConstView& input, const DropoutAddends& addends,
                              const View& out, std::span<std::uint8_t> mask,
                              const DropoutOptions& options);

// The mask that dropout() would write for such an input.
SAMEDICE_API void dropout_mask(const Layout& input, std::span<std::uint8_t> mask,
                               const DropoutOptions& options);

// Backward from a stored mask. Seed, offset and shard are not used.
SAMEDICE_API void dropout_backward(const ConstView& grad, std::span<const std::uint8_t> mask,
                                   const View& out, const DropoutOptions& options);

// Backward with no stored mask: draws it again. `input` is the forward call's, because a device
// profile's mask depends on its type and strides.
SAMEDICE_API void dropout_backward(const ConstView& grad, const Layout& input, const View& out,
                                   const DropoutOptions& options);

}  // namespace samedice
