#include "samedice/dropout.h"

#include <string>

#include "array.h"
#include "on_cuda.h"
#include "profile.h"

namespace samedice::python {
namespace {

using namespace nb::literals;

void make_options(DropoutOptions* self, double p, std::string_view profile,
                  std::uint32_t shared_axes, bool bernoulli_noise, const OptionalInts& global_shape,
                  const OptionalInts& origin, std::uint64_t seed, std::uint64_t offset,
                  std::int64_t storage_offset) {
  new (self) DropoutOptions{.p = p,
                            .seed = seed,
                            .offset = offset,
                            .profile = to_profile(profile),
                            .shard = to_shard(global_shape, origin),
                            .shared_axes = shared_axes,
                            .storage_offset = storage_offset,
                            .bernoulli_noise = bernoulli_noise};
}

void make_layout(Layout* self, std::string_view dtype, const std::vector<std::int64_t>& shape,
                 const std::vector<std::int64_t>& strides) {
  for (const DType type : {DType::f32, DType::f16, DType::bf16, DType::f64}) {
    if (name_of(type) == dtype) {
      new (self) Layout(type, to_dims("input", shape), to_dims("input", strides));
      return;
    }
  }
  throw Error(Error::Kind::type, "input is " + std::string(dtype) + "; it must be floating");
}

void forward(nb::handle input, nb::handle out, nb::handle mask, const DropoutOptions& options) {
  const ConstView source = input_view("input", input, options.cuda);
  const View destination = output_view("out", out, options.cuda);
  if (mask.is_none()) {
    const nb::gil_scoped_release released;
    dropout(source, destination, options);
  } else {
    const auto bits = output_bytes("mask", mask, options.cuda);
    const nb::gil_scoped_release released;
    dropout(source, destination, bits, options);
  }
}

void forward_add(nb::handle input, nb::handle bias, nb::handle residual, nb::handle out,
                 nb::handle mask, const DropoutOptions& options) {
  const ConstView source = input_view("input", input, options.cuda);
  const DropoutAddends addends{optional_input_view("bias", bias, options.cuda),
                               optional_input_view("residual", residual, options.cuda)};
  const View destination = output_view("out", out, options.cuda);
  if (mask.is_none()) {
    const nb::gil_scoped_release released;
    dropout_add(source, addends, destination, options);
  } else {
    const auto bits = output_bytes("mask", mask, options.cuda);
    const nb::gil_scoped_release released;
    dropout_add(source, addends, destination, bits, options);
  }
}

void backward(nb::handle grad, nb::handle mask, nb::handle out, const DropoutOptions& options) {
  const ConstView source = input_view("grad", grad, options.cuda);
  const auto bits = input_bytes("mask", mask, options.cuda);
  const View destination = output_view("out", out, options.cuda);
  const nb::gil_scoped_release released;
  dropout_backward(source, bits, destination, options);
}

void backward_redrawn(nb::handle grad, const Layout& input, nb::handle out,
                      const DropoutOptions& options) {
  const ConstView source = input_view("grad", grad, options.cuda);
  const View destination = output_view("out", out, options.cuda);
  const nb::gil_scoped_release released;
  dropout_backward(source, input, destination, options);
}

void draw_mask(const Layout& input, nb::handle mask, const DropoutOptions& options) {
  const auto bits = output_bytes("mask", mask, options.cuda);
  const nb::gil_scoped_release released;
  dropout_mask(input, bits, options);
}

std::int64_t mask_bytes(const std::vector<std::int64_t>& shape, const DropoutOptions& options) {
  return dropout_mask_bytes(to_dims("input", shape), options);
}

}  // namespace

void bind_dropout(nb::module_& module) {
  options_class<DropoutOptions>(module, "DropoutOptions")
      .def("__init__", make_options, "p"_a, "profile"_a, "shared_axes"_a = 0,
           "bernoulli_noise"_a = false, "global_shape"_a = nb::none(), "origin"_a = nb::none(),
           "seed"_a = 0, "offset"_a = 0, "storage_offset"_a = 0);
  nb::class_<Layout>(module, "Layout")
      .def("__init__", make_layout, "dtype"_a, "shape"_a, "strides"_a);

  module.def("dropout", forward, "input"_a, "out"_a, "mask"_a.none(), "options"_a);
  module.def("dropout_add", forward_add, "input"_a, "bias"_a.none(), "residual"_a.none(), "out"_a,
             "mask"_a.none(), "options"_a);
  module.def("dropout_backward", backward, "grad"_a, "mask"_a, "out"_a, "options"_a);
  module.def("dropout_backward_redrawn", backward_redrawn, "grad"_a, "input"_a, "out"_a,
             "options"_a);
  module.def("dropout_mask", draw_mask, "input"_a, "mask"_a, "options"_a);
  module.def("dropout_mask_bytes", mask_bytes, "shape"_a, "options"_a);
  module.def("dropout_offset_increment", dropout_offset_increment, "input"_a, "options"_a);
  module.def("dropout_safe_increment", dropout_safe_increment, "input"_a, "options"_a);
}

}  // namespace samedice::python
