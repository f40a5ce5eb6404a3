// One function per file of bindings. They are private to the package, whose Python code allocates
// every output and turns the user's arguments into plain numbers.
#pragma once

#include <nanobind/nanobind.h>

namespace samedice::python {

namespace nb = nanobind;

void bind_array(nb::module_& module);
void bind_cross_entropy(nb::module_& module);
void bind_cuda(nb::module_& module);
void bind_divergence(nb::module_& module);
void bind_dropout(nb::module_& module);
void bind_identify(nb::module_& module);
void bind_info(nb::module_& module);
void bind_huge_pages(nb::module_& module);
void bind_philox(nb::module_& module);
void bind_profile(nb::module_& module);
void bind_row_summary(nb::module_& module);
void bind_softmax_dropout(nb::module_& module);
void bind_random(nb::module_& module);

}  // namespace samedice::python
