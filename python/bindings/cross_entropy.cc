#include "samedice/cross_entropy.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>

#include <string>

#include "array.h"
#include "on_cuda.h"

namespace samedice::python {
namespace {

using namespace nb::literals;

Reduction to_reduction(std::string_view name) {
  if (name == "mean") return Reduction::mean;
  if (name == "sum") return Reduction::sum;
  if (name == "none") return Reduction::none;
  throw Error(Error::Kind::value,
              "reduction is '" + std::string(name) + "'; it must be 'mean', 'sum' or 'none'");
}

// The class weights are left out, because a view must not outlive the call that was given it.
void make_options(CrossEntropyOptions* self, std::int64_t ignore_index, std::string_view reduction,
                  double label_smoothing, double z_loss, double logit_scale,
                  std::optional<double> softcap, std::optional<double> divisor, int class_axis) {
  new (self) CrossEntropyOptions{.ignore_index = ignore_index,
                                 .reduction = to_reduction(reduction),
                                 .label_smoothing = label_smoothing,
                                 .z_loss = z_loss,
                                 .logit_scale = logit_scale,
                                 .softcap = softcap,
                                 .divisor = divisor,
                                 .class_axis = class_axis};
}

void forward(nb::handle logits, nb::handle target, nb::handle weight, CrossEntropyOptions options,
             nb::handle loss, nb::handle z_loss, nb::handle grad, nb::handle summaries) {
  const ConstView logits_view = input_view("logits", logits, options.cuda);
  const ConstView target_view = input_view("target", target, options.cuda);
  options.weight = optional_input_view("weight", weight, options.cuda);
  const CrossEntropyOutputs outputs{.loss = output_view("loss", loss, options.cuda),
                                    .z_loss = optional_output_view("z_loss", z_loss, options.cuda),
                                    .grad = optional_output_view("grad", grad, options.cuda),
                                    .summaries = summary_span(summaries, options.cuda)};
  const nb::gil_scoped_release released;
  cross_entropy(logits_view, target_view, outputs, options);
}

void backward(nb::handle logits, nb::handle target, nb::handle weight, CrossEntropyOptions options,
              nb::handle upstream, nb::handle grad, nb::handle summaries) {
  const ConstView logits_view = input_view("logits", logits, options.cuda);
  const ConstView target_view = input_view("target", target, options.cuda);
  options.weight = optional_input_view("weight", weight, options.cuda);
  const CrossEntropyUpstream arriving{.loss = input_view("upstream", upstream, options.cuda)};
  const View grad_view = output_view("grad", grad, options.cuda);
  const std::span<const RowSummary> rows = summary_span(summaries, options.cuda);
  const nb::gil_scoped_release released;
  cross_entropy_backward(logits_view, target_view, arriving, grad_view, options, rows);
}

}  // namespace

void bind_cross_entropy(nb::module_& module) {
  options_class<CrossEntropyOptions>(module, "CrossEntropyOptions")
      .def("__init__", make_options, "ignore_index"_a, "reduction"_a, "label_smoothing"_a,
           "z_loss"_a, "logit_scale"_a, "softcap"_a.none(), "divisor"_a.none(), "class_axis"_a);

  module.def("cross_entropy", forward, "logits"_a, "target"_a, "weight"_a.none(), "options"_a,
             "loss"_a, "z_loss"_a = nb::none(), "grad"_a = nb::none(), "summaries"_a = nb::none());
  module.def("cross_entropy_backward", backward, "logits"_a, "target"_a, "weight"_a.none(),
             "options"_a, "upstream"_a, "grad"_a, "summaries"_a = nb::none());
}

}  // namespace samedice::python
