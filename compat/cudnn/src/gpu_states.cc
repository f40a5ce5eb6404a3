// The host never reads the buffer, so nothing here waits, and a graph can capture it.
#include <mutex>

#include "gpu_device.h"
#include "samedice/random.h"
#include "states.h"

namespace samedice::cudnn {
namespace {

// Keeps a draw and its advance together, for threads that share a buffer and a stream.
std::mutex mutex;

}  // namespace

void seed_states(void* states, std::uint64_t seed, cudaStream_t stream) {
  // Fills, since a captured copy would read host memory that is long gone when the graph runs.
  const auto bytes = std::bit_cast<std::array<std::uint8_t, states_bytes>>(States{.seed = seed});
  const std::lock_guard lock(mutex);
  require(cudaMemsetAsync(states, 0, states_bytes, stream));
  for (std::size_t i = 0; i < states_bytes; ++i) {
    if (bytes[i] == 0) continue;
    require(cudaMemsetAsync(static_cast<char*>(states) + i, bytes[i], 1, stream));
  }
}

std::optional<Draw> draw_next(void* states, cudaStream_t stream, DrawCopies* copies,
                              const std::function<void(const Draw&)>& use) {
  auto* const next =
      static_cast<std::uint64_t*>(states) + offsetof(States, seed) / sizeof(States::seed);
  constexpr std::size_t bytes = 2 * sizeof *next;
  const std::lock_guard lock(mutex);
  if (copies != nullptr && !copies->contains(stream)) {
    void* memory = nullptr;
    require(cudaMalloc(&memory, bytes));
    copies->emplace(stream, std::shared_ptr<void>(memory, [](void* copy) { cudaFree(copy); }));
  }
  use({.on_gpu = next});
  std::optional<Draw> kept;
  if (copies != nullptr) {
    auto* const copy = static_cast<std::uint64_t*>(copies->at(stream).get());
    require(cudaMemcpyAsync(copy, next, bytes, cudaMemcpyDefault, stream));
    kept = {.on_gpu = copy};
  }
  advance_random_state(next, 1, {.stream = stream});
  return kept;
}

}  // namespace samedice::cudnn
