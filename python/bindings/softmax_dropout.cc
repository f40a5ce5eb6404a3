#include "samedice/softmax_dropout.h"

#include "array.h"
#include "on_cuda.h"
#include "profile.h"

namespace samedice::python {
namespace {

using namespace nb::literals;
using Options = SoftmaxDropoutOptions;

void make_options(Options* self, double p, std::string_view profile, AttentionKernel kernel,
                  const Layout& weights, const OptionalInts& origin,
                  std::optional<std::int64_t> diagonal, std::uint64_t seed, std::uint64_t offset) {
  new (self) Options{.p = p,
                     .diagonal = diagonal,
                     .seed = seed,
                     .offset = offset,
                     .profile = to_profile(profile),
                     .kernel = kernel,
                     .weights_dtype = weights.dtype};
  if (origin) self->shard = Shard{weights.shape, to_dims("origin", *origin)};
}

// Without `grad` it is the forward pass. Both work in place.
void run(nb::handle scores, nb::handle grad, nb::handle mask, nb::handle summaries,
         Options options) {
  const View values = output_view("scores", scores, options.cuda);
  const auto arriving = optional_output_view("grad", grad, options.cuda);
  options.mask = optional_input_view("attn_mask", mask, options.cuda);
  const auto rows = summary_span(summaries, options.cuda);
  const nb::gil_scoped_release released;
  arriving ? softmax_dropout_backward(values, *arriving, rows, options)
           : softmax_dropout(values, values, rows, options);
}

double draw_mask(const Layout& scores, nb::handle bits, const Options& options) {
  const auto bytes = output_bytes("bits", bits, options.cuda);
  const nb::gil_scoped_release released;
  return softmax_dropout_mask(scores, bytes, options);
}

}  // namespace

void bind_softmax_dropout(nb::module_& module) {
  nb::enum_<AttentionKernel>(module, "AttentionKernel")
      .value("math", AttentionKernel::math)
      .value("flash", AttentionKernel::flash)
      .value("efficient", AttentionKernel::efficient);
  options_class<Options>(module, "SoftmaxDropoutOptions")
      .def("__init__", make_options, "p"_a, "profile"_a, "kernel"_a, "weights"_a,
           "origin"_a = nb::none(), "diagonal"_a = nb::none(), "seed"_a = 0, "offset"_a = 0);
  module.def("softmax_dropout", run, "scores"_a, "grad"_a.none(), "mask"_a.none(), "summaries"_a,
             "options"_a);
  module.def("softmax_dropout_mask", draw_mask, "scores"_a, "bits"_a, "options"_a);
  module.def("softmax_dropout_increment", softmax_dropout_increment, "scores"_a, "options"_a);
}

}  // namespace samedice::python
