#include "cuda/packet.h"
#include "cuda/queue.h"
#include "cuda/random_state.h"

namespace samedice::cuda {
namespace {

struct Advance {
  std::uint64_t* offset;
  std::uint64_t increment;
};

SAMEDICE_KERNEL(warp_lanes, 1)
void advance_kernel(SAMEDICE_CONSTANT Advance advance) {
  if (thread_index() == 0) store(advance.offset, load(advance.offset) + advance.increment);
}

}  // namespace

void add_to_offset(std::uint64_t* offset, std::uint64_t increment, const Cuda& where) {
  Queue(where).launch(advance_kernel, {1, warp_lanes}, Advance{offset, increment});
}

}  // namespace samedice::cuda
