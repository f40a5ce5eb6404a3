// The generator, which lives wholly in the caller's states buffer. Programs save that buffer in
// checkpoints, so its format is fixed. Numbers are little-endian:
//
//   bytes 0-3 "SDCE"    4-7 version, 1    8-15 seed    16-23 Forward calls since seeding
#pragma once

#include <cstddef>
#include <cstdint>

namespace samedice::cudnn {

inline constexpr std::size_t states_bytes = 24;

// The seed and offset of one mask, in the portable profile.
struct Draw {
  std::uint64_t seed = 0;
  std::uint64_t offset = 0;
};

void seed_states(void* states, std::uint64_t seed);

// Returns the next draw and advances the states. Refuses a buffer that was never seeded.
Draw next_draw(void* states);

}  // namespace samedice::cudnn
