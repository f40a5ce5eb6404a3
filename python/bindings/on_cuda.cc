#include "on_cuda.h"

#include <bit>

namespace samedice::python {

Cuda to_cuda(int device, std::uintptr_t stream, nb::handle random_state, nb::handle workspace) {
  Cuda cuda{.stream = std::bit_cast<void*>(stream), .device = device};
  if (const auto state = optional_input_view("random_state", random_state, cuda)) {
    if (state->dtype != DType::i64 || state->shape != Dims{2} || state->strides[0] != 1) {
      throw Error(Error::Kind::value, "random_state has shape " + to_string(state->shape) +
                                          "; it must be two contiguous int64");
    }
    cuda.random_state = static_cast<const std::uint64_t*>(state->data);
  }
  if (!workspace.is_none()) {
    cuda.workspace = std::as_writable_bytes(output_bytes("workspace", workspace, cuda));
  }
  return cuda;
}

void bind_cuda(nb::module_& module) {
  module.def("cuda_workspace_bytes", cuda_workspace_bytes, nb::arg("rows"), nb::arg("classes"));
}

}  // namespace samedice::python
