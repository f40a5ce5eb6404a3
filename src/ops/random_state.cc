#include "cuda/random_state.h"

#include "ops/check.h"
#include "samedice/random.h"

namespace samedice {

void advance_random_state(std::uint64_t* state, std::uint64_t increment, const Cuda& cuda) {
  const std::optional<Cuda> where = cuda;
  ops::Check("advance_random_state", false, where)
      .output("state", {state, Layout(DType::i64, {2})});
  cuda::add_to_offset(state + 1, increment, cuda);
}

}  // namespace samedice
