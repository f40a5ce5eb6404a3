#include "samedice/divergence.h"

#include <nanobind/stl/optional.h>

#include "array.h"
#include "on_cuda.h"

namespace samedice::python {
namespace {

using namespace nb::literals;
using Options = DivergenceOptions;

void make_options(Options* self, double beta, double logit_scale, std::optional<double> softcap,
                  double teacher_logit_scale, std::optional<double> teacher_softcap) {
  new (self) Options{beta, logit_scale, softcap, teacher_logit_scale, teacher_softcap};
}

// For a slice of the classes. With `backward`, `per_row` is read and the logits are replaced.
void run(bool backward, nb::handle logits, nb::handle teacher_logits, nb::handle summaries,
         nb::handle teacher_summaries, nb::handle pull, nb::handle per_row, Options options) {
  const View student = output_view("logits", logits, options.cuda);
  const ConstView teacher = input_view("teacher_logits", teacher_logits, options.cuda);
  const View rows = output_view("per_row", per_row, options.cuda);
  options.slice = {summary_span(summaries, options.cuda),
                   summary_span(teacher_summaries, options.cuda),
                   output_view("pull", pull, options.cuda)};
  const nb::gil_scoped_release released;
  backward ? divergence_backward(student, teacher, rows, student, options)
           : divergence(student, teacher, rows, options);
}

}  // namespace

void bind_divergence(nb::module_& module) {
  options_class<Options>(module, "DivergenceOptions")
      .def("__init__", make_options, "beta"_a, "logit_scale"_a, "softcap"_a.none(),
           "teacher_logit_scale"_a, "teacher_softcap"_a.none());
  module.def("divergence", run, "backward"_a, "logits"_a, "teacher_logits"_a, "summaries"_a,
             "teacher_summaries"_a, "pull"_a, "per_row"_a, "options"_a);
}

}  // namespace samedice::python
