#include "samedice/philox.h"

#include <nanobind/stl/array.h>

#include "array.h"

namespace samedice::python {

void bind_philox(nb::module_& module) {
  module.def(
      "philox",
      [](nb::handle out, std::array<std::uint32_t, 2> key, std::array<std::uint32_t, 4> counter,
         int rounds) {
        const View view = output_view("out", out);
        const nb::gil_scoped_release released;
        philox(view, {.key = key, .counter = counter, .rounds = rounds});
      },
      nb::arg("out"), nb::arg("key"), nb::arg("counter"), nb::arg("rounds"));
}

}  // namespace samedice::python
