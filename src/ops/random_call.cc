#include "ops/random_call.h"

#include <array>
#include <cstdlib>
#include <numeric>
#include <vector>

#include "cpu/random.h"
#include "cuda/back_end.h"
#include "ops/positions.h"
#include "plan/axes.h"

namespace samedice::ops {
namespace {

using Deal = plan::Random::Deal;

// The order of PyTorch's kernel for a tensor of probabilities: row-major, after exchanging each two
// axes that one tensor has the other way round and the other tensor does not mind.
plan::Positions pairwise_positions(const Layout& out, const Layout& p) {
  std::array<int, max_rank> order{};
  std::iota(order.begin(), order.end(), 0);
  for (int i = 0; i < out.rank(); ++i) {
    for (int j = i + 1; j < out.rank(); ++j) {
      if (out.shape[order[i]] == 1 || out.shape[order[j]] == 1) continue;
      const auto growth = [&](const Layout& tensor) {
        return std::abs(tensor.strides[order[j]]) - std::abs(tensor.strides[order[i]]);
      };
      if (growth(out) >= 0 && growth(p) >= 0 && growth(out) + growth(p) > 0) {
        std::swap(order[i], order[j]);
      }
    }
  }
  plan::Positions positions{0, out.shape};
  std::int64_t inner = 1;
  for (int k = out.rank() - 1; k >= 0; inner *= out.shape[order[k--]]) {
    positions.strides[order[k]] = inner;
  }
  return positions;
}

// The same elements in order of decreasing stride, with axes joined where they can be.
View in_memory_order(const View& view) {
  plan::Axes<1> all(view.shape, {&view.strides});
  all.sort_by(0);
  const plan::Axes<1> axes = all.joined<0>();
  View result(view.data, Layout(view.dtype, {}));
  for (int k = 0; k < axes.rank; ++k) {
    result.shape.push_back(axes.axis[k].size);
    result.strides.push_back(axes.axis[k].strides[0]);
  }
  return result;
}

// The axis along which PyTorch halves a view that one launch cannot address.
std::optional<int> axis_to_halve(const Layout& view) {
  const auto extent = [&](int axis) {
    return (view.shape[axis] - 1) * std::abs(view.strides[axis]);
  };
  std::int64_t reach = 0;
  int longest = 0;
  for (int axis = 0; axis < view.rank(); ++axis) {
    reach += extent(axis);
    if (extent(axis) > extent(longest)) longest = axis;
  }
  if (reach * size_of(view.dtype) <= math::launch_reach) return {};
  return longest;
}

// A shard's whole tensor is contiguous, and the Ascend profile never looks at the layout.
bool follows_memory(const RandomOptions& options) {
  return options.profile.family() == Profile::Family::cuda && !options.shard;
}

void launch(const plan::Random& plan, const RandomOptions& options) {
  if (options.check_only) return;
  options.cuda ? cuda::random(plan, *options.cuda) : cpu::random(plan);
}

// For a view with gaps, whose launches are not the ranges that GridLaunches knows.
std::uint64_t run_in_halves(plan::Random plan, const RandomOptions& options) {
  const std::uint64_t start = plan.offset;
  plan.offset += plan.launches.one_launch(plan.out.size());
  for (std::vector<View> parts{in_memory_order(plan.out)}; !parts.empty();) {
    View part = parts.back();
    if (const std::optional<int> axis = axis_to_halve(part)) {
      part.shape[*axis] /= 2;
      View& rest = parts.back();
      rest.shape[*axis] -= part.shape[*axis];
      if (!options.check_only)
        rest.data = plan::element(rest, part.shape[*axis] * part.strides[*axis]);
      parts.push_back(part);
      continue;
    }
    parts.pop_back();
    plan.out = part;
    plan.positions = plan::broadcast_positions(part.shape);
    plan.launches.count = part.size();
    launch(plan, options);
    plan.offset += plan.launches.increment();
  }
  return plan.offset - start;
}

}  // namespace

PlannedRandom plan_random(const plan::Distribution& distribution, const View& out,
                          const std::optional<ConstView>& probabilities,
                          const RandomOptions& options) {
  const Profile& profile = options.profile;
  const Dims& whole = options.shard ? options.shard->global_shape : out.shape;
  const std::int64_t count = element_count(whole);
  plan::Random plan{
      .distribution = distribution,
      .seed = options.seed,
      .offset = options.offset,
      .rounds = profile.rounds(),
      .positions = block_positions(whole, options.shard ? options.shard->origin : Dims{}),
      .out = out,
      .probabilities = probabilities};
  if (distribution.portable || count == 0) return {plan, distribution.portable ? 1u : 0u};
  if (probabilities) {
    plan.deal = Deal::threads;
    if (follows_memory(options)) plan.positions = pairwise_positions(out, *probabilities);
    return {plan, 12};
  }
  plan.deal = Deal::grid;
  plan.launches = {count, math::launch_reach / size_of(out.dtype) + 1, profile.sm_count(),
                   profile.threads_per_sm(), distribution.per_block()};
  if (follows_memory(options)) plan.positions = memory_order_positions(out);
  return {plan, plan.launches.increment()};
}

std::uint64_t run_random(const plan::Distribution& distribution, const View& out,
                         const std::optional<ConstView>& probabilities,
                         const RandomOptions& options) {
  const auto [plan, increment] = plan_random(distribution, out, probabilities, options);
  if (plan.deal == Deal::grid && follows_memory(options) && axis_to_halve(out) && !is_dense(out)) {
    return run_in_halves(plan, options);
  }
  if (increment > 0) launch(plan, options);
  return increment;
}

plan::Distribution exponential_distribution(DType dtype, double rate, const Profile& profile) {
  plan::Distribution d;
  d.kind = plan::Distribution::Kind::exponential;
  d.dtype = dtype;
  d.portable = profile.family() == Profile::Family::portable;
  const bool wide = dtype == DType::f64;
  // Or the logarithm of a float16 one could be infinite.
  const double least = dtype == DType::f16 ? 0x1p-24 : 0;
  if (d.portable) {
    d.uses[0] = math::Use::exponential;
    d.scale = {0, 1 / rate, least};
  } else {
    d.words = wide ? 2 : 1;
    d.mirrored = !wide && profile.era() >= Profile::Era::torch_2_16;
    d.scale = {d.mirrored ? least : 0, wide ? 1 / rate : 1 / static_cast<float>(rate), 0};
  }
  return d;
}

}  // namespace samedice::ops
