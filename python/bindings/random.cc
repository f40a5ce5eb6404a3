#include "samedice/random.h"

#include <type_traits>

#include "array.h"
#include "on_cuda.h"
#include "profile.h"
#include "samedice/variates.h"

namespace samedice::python {
namespace {

using namespace nb::literals;

void make_options(RandomOptions* self, std::string_view profile, const OptionalInts& global_shape,
                  const OptionalInts& origin, std::uint64_t seed, std::uint64_t offset) {
  new (self) RandomOptions{.seed = seed,
                           .offset = offset,
                           .profile = to_profile(profile),
                           .shard = to_shard(global_shape, origin)};
}

template <class... Parameter>
auto without_gil(
    std::type_identity_t<std::uint64_t (*)(const View&, Parameter..., const RandomOptions&)> draw) {
  return [draw](nb::handle out, Parameter... parameters, const RandomOptions& options) {
    const View destination = output_view("out", out, options.cuda);
    const nb::gil_scoped_release released;
    return draw(destination, parameters..., options);
  };
}

std::uint64_t bernoulli_each(nb::handle out, nb::handle p, const RandomOptions& options) {
  const ConstView probabilities = input_view("p", p, options.cuda);
  return without_gil<const ConstView&>(bernoulli)(out, probabilities, options);
}

std::uint64_t sample_classes(nb::handle out, nb::handle weights, bool replacement,
                             const RandomOptions& options) {
  const ConstView given = input_view("input", weights, options.cuda);
  return without_gil<const ConstView&, bool>(multinomial)(out, given, replacement, options);
}

std::uint64_t draw_variates(nb::handle out, Law law, nb::handle first, nb::handle second,
                            const RandomOptions& options) {
  return without_gil<Law, const ConstView&, const std::optional<ConstView>&>(variates)(
      out, law, input_view("first", first, options.cuda),
      optional_input_view("second", second, options.cuda), options);
}

}  // namespace

void bind_random(nb::module_& module) {
  options_class<RandomOptions>(module, "RandomOptions")
      .def("__init__", make_options, "profile"_a, "global_shape"_a.none(), "origin"_a.none(),
           "seed"_a, "offset"_a);

  module.def("uniform", without_gil<double, double>(uniform), "out"_a, "low"_a, "high"_a,
             "options"_a);
  module.def("normal", without_gil<double, double>(normal), "out"_a, "mean"_a, "std"_a,
             "options"_a);
  module.def("randint", without_gil<std::int64_t, std::int64_t>(randint_inclusive), "out"_a,
             "low"_a, "last"_a, "options"_a);
  module.def("bernoulli", without_gil<double>(bernoulli), "out"_a, "p"_a, "options"_a);
  module.def("bernoulli_each", bernoulli_each, "out"_a, "p"_a, "options"_a);
  module.def("exponential", without_gil<double>(exponential), "out"_a, "rate"_a, "options"_a);
  module.def("multinomial", sample_classes, "out"_a, "weights"_a, "replacement"_a, "options"_a);
  module.def(
      "multinomial_workspace_bytes",
      [](std::int64_t weights, std::int64_t samples, bool replacement) {
        return multinomial_workspace_bytes({DType::i64, {samples}}, {DType::f64, {weights}},
                                           replacement);
      },
      "weights"_a, "samples"_a, "replacement"_a);
  module.def("randperm", without_gil<>(randperm), "out"_a, "options"_a);
  module.def(
      "randperm_increment",
      [](std::int64_t n, std::string_view profile) {
        return randperm({nullptr, Layout(DType::i64, {n})},
                        {.profile = to_profile(profile), .check_only = true});
      },
      "n"_a, "profile"_a);
  module.def("randperm_workspace_bytes", randperm_workspace_bytes, "n"_a);

  nb::enum_<Law>(module, "Law")
      .value("gamma", Law::gamma)
      .value("poisson", Law::poisson)
      .value("binomial", Law::binomial)
      .value("geometric", Law::geometric)
      .value("cauchy", Law::cauchy)
      .value("log_normal", Law::log_normal);
  module.def("variates", draw_variates, "out"_a, "law"_a, "first"_a, "second"_a.none(),
             "options"_a);
}

}  // namespace samedice::python
