// Gives each class of options the method that points a call at a GPU.
#pragma once

#include <cstdint>

#include "array.h"

namespace samedice::python {

// `random_state` is two int64 and `workspace` is uint8, both on that device; either may be None.
Cuda to_cuda(int device, std::uintptr_t stream, nb::handle random_state, nb::handle workspace);

// on_cuda() returns a copy of the options, which keeps the two arrays alive.
template <class Options>
nb::class_<Options> options_class(nb::module_& module, const char* name) {
  return nb::class_<Options>(module, name)
      .def(
          "on_cuda",
          [](Options options, int device, std::uintptr_t stream, nb::handle random_state,
             nb::handle workspace) {
            options.cuda = to_cuda(device, stream, random_state, workspace);
            return options;
          },
          nb::arg("device"), nb::arg("stream"), nb::arg("random_state").none(),
          nb::arg("workspace").none(), nb::keep_alive<0, 4>(), nb::keep_alive<0, 5>());
}

}  // namespace samedice::python
