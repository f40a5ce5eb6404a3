#include <cstring>
#include <mutex>
#include <string>

#include "states.h"
#include "status.h"

namespace samedice::cudnn {
namespace {

// cuDNN forbids two Forwards at once on one buffer. Here they just get different masks.
std::mutex mutex;

Draw advance(void* states) {
  const States current{};
  States stored;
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
  const Draw draw{stored.seed, stored.forwards++};
  std::memcpy(states, &stored, sizeof stored);
  return draw;
}

}  // namespace

void seed_states(void* states, std::uint64_t seed, cudaStream_t /*stream*/) {
  const States stored{.seed = seed};
  const std::lock_guard lock(mutex);
  std::memcpy(states, &stored, sizeof stored);
}

std::optional<Draw> draw_next(void* states, cudaStream_t /*stream*/, DrawCopies* /*copies*/,
                              const std::function<void(const Draw&)>& use) {
  const Draw draw = advance(states);
  use(draw);
  return draw;
}

}  // namespace samedice::cudnn
