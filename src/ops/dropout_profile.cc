#include "ops/dropout_profile.h"

#include "math/convert.h"
#include "ops/positions.h"
#include "plan/dtypes.h"

namespace samedice::ops {
namespace {

using Family = Profile::Family;
using Kind = math::KeepRule::Kind;

bool uses_noise(const DropoutOptions& options) {
  return options.profile.family() == Family::cuda &&
         (options.bernoulli_noise || options.shared_axes != 0);
}

bool is_recent(const Profile& profile) { return profile.era() >= Profile::Era::torch_2_16; }

// The keep probability in the precision in which the device holds it.
double device_keep(DType dtype, double p) {
  return dtype == DType::f64 ? 1 - p : static_cast<float>(1 - p);
}

// Elements a load in PyTorch's fused kernel. The Ascend profile never looks at the layout.
int vector_width(const Layout& input, std::int64_t count, const DropoutOptions& options) {
  const bool cuda = options.profile.family() == Family::cuda;
  const Profile::Era era = options.profile.era();
  if (uses_noise(options) || era == Profile::Era::torch_1_0) return 1;
  if (cuda && !options.shard && !is_dense(input)) return 1;
  const std::int64_t start = cuda && !options.shard ? options.storage_offset : 0;
  int width = era == Profile::Era::torch_1_5 ? 4 : static_cast<int>(16 / size_of(input.dtype));
  while (count % width != 0 || start % width != 0) width /= 2;
  return width;
}

}  // namespace

Dims with_shared_axes(Dims shape, std::uint32_t shared_axes) {
  for (int axis = 0; axis < shape.size(); ++axis) {
    if ((shared_axes >> axis & 1) != 0) shape[axis] = 1;
  }
  return shape;
}

DropoutDraws dropout_draws(const Layout& input, const DropoutOptions& options) {
  const Profile& profile = options.profile;
  const Dims whole = with_shared_axes(options.shard ? options.shard->global_shape : input.shape,
                                      options.shared_axes);
  DropoutDraws draws;
  draws.positions = block_positions(whole, options.shard ? options.shard->origin : Dims{});
  math::KeepRule& rule = draws.rule;
  rule.kind = options.p == 1 ? Kind::none : Kind::all;

  if (profile.family() == Family::portable) {
    draws.offset_increment = draws.safe_increment = 1;
    if (options.p > 0 && options.p < 1) {
      rule.kind = Kind::portable;
      rule.portable = {options.seed, options.offset, profile.rounds()};
      rule.threshold = math::portable_threshold(options.p);
    }
    return draws;
  }

  // Only PyTorch's fused kernel runs at p = 0, where it drops one element in 2^25.
  const bool cuda = profile.family() == Family::cuda;
  const bool noise = uses_noise(options);
  if (options.p == 1 || (options.p == 0 && (noise || !cuda))) return draws;

  const std::int64_t count = element_count(whole);
  const bool wide = noise && input.dtype == DType::f64;
  rule.kind = wide ? Kind::grid_f64 : Kind::grid;
  rule.grid = {options.seed, options.offset,
               math::grid_threads(count, profile.sm_count(), profile.threads_per_sm()),
               vector_width(input, count, options), is_recent(profile)};
  rule.keep = device_keep(input.dtype, options.p);
  rule.threshold = math::grid_limit(rule.keep);
  if (noise) {
    rule.launches = {count, math::launch_reach / size_of(input.dtype) + 1, profile.sm_count(),
                     profile.threads_per_sm(), wide ? 2 : 4};
    draws.offset_increment = draws.safe_increment = rule.launches.increment();
  } else {
    // Older kernels count four words a block whatever the width, which is too few at 2 and 8.
    draws.safe_increment = rule.grid.reach(count);
    draws.offset_increment = is_recent(profile) ? draws.safe_increment
                                                : math::grid_increment(count, rule.grid.threads, 4);
  }
  // Vector loads run through memory, and so does the filling of noise shaped like the input.
  if (cuda && !options.shard && options.shared_axes == 0 && (noise || rule.grid.width > 1)) {
    draws.positions = memory_order_positions(input);
  }
  return draws;
}

math::Scaling dropout_scaling(DType dtype, const DropoutOptions& options, Pass pass) {
  const Family family = options.profile.family();
  const bool cuda = family == Family::cuda;
  // The fused kernel is not launched at p = 1: its output is a tensor of +0.
  if (options.p == 1) return {0, cuda && (uses_noise(options) || pass == Pass::backward)};

  if (uses_noise(options)) {
    // The noise tensor has the input's type, and so the scale is rounded to that.
    const double keep = is_recent(options.profile) ? 1 - options.p : device_keep(dtype, options.p);
    return plan::visit_floating(dtype, [&]<class T>(T) {
      const auto scale = static_cast<plan::RealFor<T>>(1 / keep);
      return math::Scaling{math::widen(math::narrow<T>(scale)), true};
    });
  }
  // Autograd hands PyTorch's backward kernel a scale that can be one ulp from the forward one.
  if (family == Family::portable || (cuda && pass == Pass::backward))
    return {1 / (1 - options.p), cuda};
  return {1 / device_keep(dtype, options.p), cuda};
}

}  // namespace samedice::ops
