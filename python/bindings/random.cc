#include "samedice/random.h"

#include "array.h"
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
auto without_gil(std::uint64_t (*draw)(const View&, Parameter...)) {
  return [draw](nb::handle out, Parameter... parameters) {
    const View destination = output_view("out", out);
    const nb::gil_scoped_release released;
    return draw(destination, parameters...);
  };
}

std::uint64_t bernoulli_each(nb::handle out, nb::handle p, const RandomOptions& options) {
  const ConstView probabilities = input_view("p", p);
  return without_gil<const ConstView&, const RandomOptions&>(bernoulli)(out, probabilities,
                                                                        options);
}

}  // namespace

void bind_random(nb::module_& module) {
  nb::class_<RandomOptions>(module, "RandomOptions")
      .def("__init__", make_options, "profile"_a, "global_shape"_a.none(), "origin"_a.none(),
           "seed"_a, "offset"_a);

  module.def("uniform", without_gil(uniform), "out"_a, "low"_a, "high"_a, "options"_a);
  module.def("normal", without_gil(normal), "out"_a, "mean"_a, "std"_a, "options"_a);
  module.def("randint", without_gil(randint_inclusive), "out"_a, "low"_a, "last"_a, "options"_a);
  module.def("bernoulli", without_gil<double, const RandomOptions&>(bernoulli), "out"_a, "p"_a,
             "options"_a);
  module.def("bernoulli_each", bernoulli_each, "out"_a, "p"_a, "options"_a);
}

}  // namespace samedice::python
