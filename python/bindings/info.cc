#include "samedice/info.h"

#include <nanobind/stl/string_view.h>

#include "bindings.h"

namespace samedice::python {

void bind_info(nb::module_& module) {
  module.def("info", [] {
    const Info found = info();
    nb::dict result;
    result["version"] = found.version;
    result["isa"] = name_of(found.isa);
    result["threads"] = found.threads;
    result["simd"] = found.simd;
    result["cuda"] = found.cuda;
    return result;
  });
}

}  // namespace samedice::python
