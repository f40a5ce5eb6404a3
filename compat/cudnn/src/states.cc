#include "states.h"

#include <array>
#include <bit>
#include <cstring>
#include <mutex>
#include <string>

#include "status.h"

namespace samedice::cudnn {
namespace {

struct Stored {
  std::array<char, 4> magic{'S', 'D', 'C', 'E'};
  std::uint32_t version = 1;
  Draw next;
};

static_assert(sizeof(Stored) == states_bytes && std::endian::native == std::endian::little);

// cuDNN forbids two Forwards at once on one buffer. Here they just get different masks.
std::mutex mutex;

}  // namespace

void seed_states(void* states, std::uint64_t seed) {
  const Stored stored{.next = {.seed = seed}};
  const std::lock_guard lock(mutex);
  std::memcpy(states, &stored, sizeof stored);
}

Draw next_draw(void* states) {
  const Stored current{};
  Stored stored;
  const std::lock_guard lock(mutex);
  std::memcpy(&stored, states, sizeof stored);
  if (stored.magic != current.magic) {
    refuse(
        "the states were never seeded, have been overwritten, or come from another library; "
        "seed them with cudnnSetDropoutDescriptor");
  }
  if (stored.version != current.version) {
    refuse("the states have format version " + std::to_string(stored.version) +
           "; this library reads version " + std::to_string(current.version));
  }
  const Draw draw = stored.next;
  ++stored.next.offset;
  std::memcpy(states, &stored, sizeof stored);
  return draw;
}

}  // namespace samedice::cudnn
