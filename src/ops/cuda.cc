#include "samedice/cuda.h"

#include "cuda/back_end.h"
#include "cuda/workspace.h"
#include "ops/check.h"
#include "samedice/random.h"

namespace samedice {

std::int64_t cuda_workspace_bytes(std::int64_t rows, std::int64_t classes) {
  const ops::Check check("cuda_workspace_bytes");
  const double elements = (static_cast<double>(rows) + 1) * (static_cast<double>(classes) + 1);
  check.require(rows >= 0 && classes >= 0 && elements < 0x1p56, "rows is ", rows,
                " and classes is ", classes,
                "; both must be at least 0, with a product below 2^56");
  return cuda::Workspace(rows, classes).bytes;
}

CudaDevices cuda_devices() { return cuda::devices(); }

void advance_random_state(std::uint64_t* state, std::uint64_t increment, const Cuda& cuda) {
  const ops::Check check("advance_random_state", false, cuda);
  check.output("state", {state, Layout(DType::i64, {2})});
  cuda::add_to_offset(state + 1, increment, cuda);
}

}  // namespace samedice
