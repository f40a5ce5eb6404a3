// The generator, which lives wholly in the caller's states buffer. stand_in_states.cc works on it
// from the host, and gpu_states.cc in a stream.
#pragma once

#include <cudnn.h>

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>

namespace samedice::cudnn {

// Programs save the buffer in checkpoints, so its format is fixed.
struct States {
  std::array<char, 4> magic{'S', 'D', 'C', 'E'};
  std::uint32_t version = 1;
  std::uint64_t seed = 0;
  std::uint64_t forwards = 0;  // since seeding
};

inline constexpr std::size_t states_bytes = 24;
static_assert(sizeof(States) == states_bytes && std::endian::native == std::endian::little);

// The seed and offset of one mask, in the portable profile.
struct Draw {
  std::uint64_t seed = 0;
  std::uint64_t offset = 0;
  const std::uint64_t* on_gpu = nullptr;  // the two numbers, where the host does not know them
};

// Device memory for the latest draw of each stream. Only draw_next() touches it.
using DrawCopies = std::map<cudaStream_t, std::shared_ptr<void>>;

void seed_states(void* states, std::uint64_t seed, cudaStream_t stream);

// Calls `use` with the next draw, and advances the states. Returns that draw for later use; a GPU
// can do so only if it is given `copies`.
std::optional<Draw> draw_next(void* states, cudaStream_t stream, DrawCopies* copies,
                              const std::function<void(const Draw&)>& use);

}  // namespace samedice::cudnn
