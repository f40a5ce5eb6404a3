#include "cpu/multinomial.h"

#include <bit>
#include <cmath>

#include "cuda/back_end.h"
#include "ops/check.h"
#include "ops/positions.h"
#include "ops/random_call.h"

namespace samedice {
namespace {

// The most weights of a call, which keeps a workspace's size from overflowing.
constexpr std::int64_t most_weights = std::int64_t{1} << 56;

template <class Void>
BasicView<Void> with_rows(BasicView<Void> view) {
  if (view.rank() == 2) return view;
  return {view.data, Layout(view.dtype, {1, view.shape[0]}, {0, view.strides[0]})};
}

void check_shapes(const ops::Check& check, const Layout& out, const Layout& weights,
                  bool replacement) {
  check.layout("weights", weights);
  check.layout("out", out);
  check.floating("weights", weights.dtype);
  check.dtype("out", out.dtype, {DType::i64});
  const int last = weights.rank() - 1;
  check.require(
      (last == 0 || last == 1) && weights.shape[last] > 0 && weights.size() < most_weights,
      "weights has shape ", weights.shape,
      "; it must be [classes] or [rows, classes], with at least one class and fewer than "
      "2^56 elements");
  check.require(out.rank() == weights.rank() && (last == 0 || out.shape[0] == weights.shape[0]),
                "out has shape ", out.shape, "; it must have the rows of weights, ", weights.shape);
  const std::int64_t samples = out.shape[last];
  check.require(samples > 0 && (replacement || samples <= weights.shape[last]), "num_samples is ",
                samples, "; it must be at least 1 and, without replacement, at most the ",
                weights.shape[last], " classes");
}

// PyTorch's noise is a dense tensor like the weights.
Layout noise_layout(const Layout& weights, bool portable) {
  const bool widened = portable && weights.dtype != DType::f64;
  Layout noise(widened ? DType::f32 : weights.dtype, weights.shape);
  if (!portable) noise.strides = ops::memory_order_positions(weights).strides;
  return noise;
}

}  // namespace

std::int64_t multinomial_workspace_bytes(const Layout& out, const Layout& weights,
                                         bool replacement) {
  check_shapes(ops::Check("multinomial"), out, weights, replacement);
  // Noise or running sums, or else noise and the pairs that are sorted.
  const bool sorts = !replacement && out.shape[out.rank() - 1] > 1;
  return weights.size() * (sorts ? 24 : 8);
}

std::uint64_t multinomial(const View& out, const ConstView& weights, bool replacement,
                          const RandomOptions& options) {
  const ops::Check check("multinomial", options.check_only, options.cuda);
  const std::int64_t bytes = multinomial_workspace_bytes(out, weights, replacement);
  check.input("weights", weights);
  check.output("out", out);
  check.disjoint("out", out, "weights", weights);
  ops::check_offset(check, options.profile, options.offset);
  if (options.cuda && !options.check_only) {
    const View workspace = check.workspace(*options.cuda, bytes, "multinomial_workspace_bytes");
    check.disjoint("cuda.workspace", workspace, "weights", weights);
    check.disjoint("cuda.workspace", workspace, "out", out);
  }

  const ConstView rows = with_rows(weights);
  const std::int64_t classes = rows.shape[1];
  const std::int64_t samples = out.shape[out.rank() - 1];
  RandomOptions placed = options;
  if (options.shard) {
    ops::check_shard(check, *options.shard, weights.shape);
    check.require(options.shard->origin[weights.rank() - 1] == 0, "shard has origin ",
                  options.shard->origin, "; it must hold rows from their first class");
    if (weights.rank() == 1) placed.shard = Shard{{1, options.shard->global_shape[0]}, {0, 0}};
  }
  const std::int64_t all_rows = placed.shard ? placed.shard->global_shape[0] : rows.shape[0];
  const bool portable = options.profile.family() == Profile::Family::portable;
  const bool searches = replacement && samples > 1;
  const std::int64_t most_rows = portable ? max_elements / samples : UINT32_MAX;
  check.require(!searches || all_rows < most_rows, "weights has ", all_rows,
                " rows in all; there must be fewer than ", most_rows);

  const Layout noise = noise_layout(rows, portable);
  const ops::PlannedRandom planned = ops::plan_random(
      ops::exponential_distribution(noise.dtype, 1, options.profile), {nullptr, noise}, {}, placed);
  const plan::Multinomial plan{
      .weights = rows,
      .out = with_rows(out),
      .searches = searches,
      .noise = planned.plan,
      .replacement = {portable, options.profile.rounds(),
                      placed.shard ? placed.shard->origin[0] : 0, samples},
      .most_units =
          std::ldexp(1, 62 - static_cast<int>(std::bit_width<std::uint64_t>(classes - 1)))};

  if (!options.check_only && plan.rows() > 0) {
    if (options.cuda) {
      cuda::multinomial(plan, *options.cuda);
    } else if (const auto bad = cpu::multinomial(plan)) {
      check.require(bad->weight != 0, "weights holds only 0 in row ", bad->row,
                    "; at least one must be above 0");
      check.fail(Error::Kind::value, "weights holds ", bad->weight, " in row ", bad->row,
                 "; each must be finite and at least 0");
    }
  }
  if (portable || !searches) return planned.increment;
  return 4 * math::ceil_div<std::uint64_t>(all_rows, math::Replacement::grid_rows);
}

}  // namespace samedice
