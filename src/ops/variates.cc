#include "samedice/variates.h"

#include <array>

#include "cpu/variates.h"
#include "cuda/back_end.h"
#include "ops/check.h"
#include "ops/positions.h"

namespace samedice {
namespace {

struct Parameter {
  const char* name;
  const char* allowed;
};

constexpr std::array<std::array<Parameter, 2>, 6> parameters{{
    {{{"the shape", "in [0, 2^1000]"}}},
    {{{"the rate", "in [0, 2^63]"}}},
    {{{"the count", "in [0, 2^63]"}, {"the probability", "in [0, 1]"}}},
    {{{"the probability", "in (0, 1]"}}},
    {{{"the median", "finite"}, {"the scale", "finite and above 0"}}},
    {{{"the mean", "finite"}, {"the standard deviation", "finite and above 0"}}},
}};

}  // namespace

std::uint64_t variates(const View& out, Law law, const ConstView& first,
                       const std::optional<ConstView>& second, const RandomOptions& options) {
  const ops::Check check("variates", options.check_only, options.cuda);
  const auto number = static_cast<std::size_t>(law);
  check.require(number < parameters.size(), "law is ", number, "; it must be one of Law's values");
  check.require(options.profile.family() == Profile::Family::portable, "profile is ",
                options.profile.name(), "; it must be a portable one");
  check.output("out", out);
  check.floating("out", out.dtype);
  if (options.shard) ops::check_shard(check, *options.shard, out.shape);
  const int count = math::has_two_parameters(law) ? 2 : 1;
  check.require(second.has_value() == (count == 2), "second is ", second ? "given" : "absent",
                "; this law has ", count == 2 ? "two parameters" : "one parameter");
  const ConstView given[2] = {first, second.value_or(first)};
  for (int k = 0; k < count; ++k) {
    const auto [name, allowed] = parameters[number][k];
    check.input(name, given[k]);
    check.floating(name, given[k].dtype);
    check.shape(name, given[k].shape, out.shape, "like out");
    check.in_place_or_disjoint("out", out, name, given[k]);
    if (options.check_only || options.cuda) continue;
    if (const auto bad = cpu::bad_parameter(law, k, given[k])) {
      check.fail(Error::Kind::value, name, " holds ", *bad, "; every element must be ", allowed);
    }
  }
  if (options.check_only || out.size() == 0) return 1;

  const plan::Positions positions =
      options.shard ? ops::block_positions(options.shard->global_shape, options.shard->origin)
                    : plan::broadcast_positions(out.shape);
  plan::Axes<4> axes(out.shape,
                     {&positions.strides, &out.strides, &given[0].strides, &given[1].strides});
  axes.sort_by(1);
  const plan::Variates plan{.law = law,
                            .stream = {options.seed, options.offset, options.profile.rounds()},
                            .first_position = positions.first,
                            .axes = axes.joined<0, 1, 2, 3>(),
                            .out = out,
                            .first = given[0],
                            .second = given[1],
                            .least = out.dtype == DType::f64   ? 0x1p-1022
                                     : out.dtype == DType::f16 ? 0x1p-14
                                                               : 0x1p-126};
  options.cuda ? cuda::variates(plan, *options.cuda) : cpu::variates(plan);
  return 1;
}

}  // namespace samedice
