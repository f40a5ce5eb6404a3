#include <exception>

#include "bindings.h"
#include "samedice/error.h"

namespace samedice::python {
namespace {

PyObject* exception_type(Error::Kind kind) {
  switch (kind) {
    case Error::Kind::type:
      return PyExc_TypeError;
    case Error::Kind::index:
      return PyExc_IndexError;
    case Error::Kind::device:
      return PyExc_RuntimeError;
    default:
      return PyExc_ValueError;
  }
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    PyErr_SetString(exception_type(error.kind()), error.what());
  }
}

}  // namespace

NB_MODULE(_core, module) {
  // Autograd graphs that are alive at exit still hold options objects, which is no leak.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  bind_array(module);
  bind_cross_entropy(module);
  bind_cuda(module);
  bind_dropout(module);
  bind_identify(module);
  bind_info(module);
  bind_huge_pages(module);
  bind_philox(module);
  bind_profile(module);
  bind_row_summary(module);
  bind_random(module);
  bind_softmax_dropout(module);
  bind_divergence(module);
}

}  // namespace samedice::python
