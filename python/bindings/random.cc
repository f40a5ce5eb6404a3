#include "samedice/random.h"

#include <type_traits>

#include "array.h"
#include "on_cuda.h"
#include "profile.h"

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
}

}  // namespace samedice::python
