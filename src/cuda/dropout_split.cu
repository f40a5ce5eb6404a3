// Replays in-place dropout of 2 GiB or more, which PyTorch draws in several launches. So does this:
// each of its launches looks at every element, and takes those that lie in the replayed one.
#include "cuda/draws.h"
#include "cuda/dropout_split.h"
#include "cuda/queue.h"
#include "cuda/strided.h"

namespace samedice::cuda {
namespace {

constexpr int threads = 256;

struct Source {
  math::KeepRule rule;  // within the launch
  Seeding seeding;
  Divisor grid_threads;
  std::int64_t first, count;  // the position of offset 0 in the launch, and its size

  SAMEDICE_DEVICE bool has(std::int64_t offset) const {
    return first + offset >= 0 && first + offset < count;
  }
  SAMEDICE_DEVICE bool keeps(std::int64_t offset) const {
    const Seeding now = seeding.current();
    math::KeepRule current = rule;
    current.grid.seed = now.seed, current.grid.offset = now.offset;
    const std::int64_t turn = grid_threads.quotient(first + offset);
    return math::grid_keeps(current, first + offset - turn * grid_threads.value(), turn);
  }
};

struct Mask {
  Source source;
  Walk<1> positions;
  std::int64_t decisions, bytes;
  std::uint8_t* data;
  bool begun;  // by an earlier launch
};

SAMEDICE_KERNEL(threads, 2)
void split_mask_kernel(SAMEDICE_CONSTANT Mask mask) {
  const std::int64_t byte = std::int64_t{block_index()} * threads + thread_index();
  if (byte >= mask.bytes) return;
  unsigned bits = mask.begun ? load(mask.data + byte) : 0;
  SAMEDICE_UNROLL_BY(1)
  for (int i = 0; i < 8 && 8 * byte + i < mask.decisions; ++i) {
    const std::int64_t offset = mask.positions.offsets(8 * byte + i).of[0];
    bits |= mask.source.has(offset) && mask.source.keeps(offset) ? 1u << i : 0;
  }
  store(mask.data + byte, static_cast<std::uint8_t>(bits));
}

struct Values {
  enum Tensor : std::uint8_t { stream, input, bias, residual, out, tensors };
  Source source;
  Walk<tensors> walk;
  std::int64_t count;
  const void *input_data, *bias_data, *residual_data;
  void* out_data;
  DType input_type, out_type;
  math::Scaling scaling;
};

template <class Real>
SAMEDICE_KERNEL(threads, 2)
void split_values_kernel(SAMEDICE_CONSTANT Values values) {
  const std::int64_t i = std::int64_t{block_index()} * threads + thread_index();
  if (i >= values.count) return;
  const auto at = values.walk.offsets(i);
  if (!values.source.has(at.of[Values::stream])) return;
  const auto read = [](const void* data, DType dtype, std::int64_t offset) -> Real {
    return data == nullptr ? math::no_addend : load_as<Real>(data, dtype, offset);
  };
  const Real result =
      math::dropout_add_value(read(values.input_data, values.input_type, at.of[Values::input]),
                              read(values.bias_data, values.input_type, at.of[Values::bias]),
                              read(values.residual_data, values.out_type, at.of[Values::residual]),
                              values.source.keeps(at.of[Values::stream]),
                              static_cast<Real>(values.scaling.scale), values.scaling.multiplies);
  const bool bad_offset = values.source.seeding.current().splits_a_block();
  store_as(values.out_data, values.out_type, at.of[Values::out], bad_offset ? Real{NAN} : result);
}

Grid grid_for(std::int64_t count) {
  return {math::ceil_div<std::int64_t>(count, threads), threads};
}

void launch_values(const Queue& queue, const plan::Dropout& plan, const Source& source) {
  const auto& [input, out, scaling, bias, residual] = *plan.values;
  plan::Axes<Values::tensors> axes(
      plan.shape, {&plan.positions.strides, &input.strides, bias ? &bias->strides : &input.strides,
                   residual ? &residual->strides : &input.strides, &out.strides});
  axes.sort_by(Values::out);
  const bool wide = input.dtype == DType::f64 || out.dtype == DType::f64;
  queue.launch(wide ? split_values_kernel<double> : split_values_kernel<float>,
               grid_for(out.size()),
               {source, Walk(axes), out.size(), input.data, bias ? bias->data : nullptr,
                residual ? residual->data : nullptr, out.data, input.dtype, out.dtype, scaling});
}

// The tensor's least position that is at least `bound`. The axes are in the stream's order.
std::optional<std::int64_t> next_position(const plan::Axes<1>& axes, int level, std::int64_t first,
                                          std::int64_t bound) {
  if (first >= bound) return first;
  if (level == axes.rank) return {};
  const std::int64_t stride = axes.axis[level].strides[0];
  for (std::int64_t i = (bound - first) / stride; i < axes.axis[level].size; ++i) {
    if (auto found = next_position(axes, level + 1, first + i * stride, bound)) return found;
  }
  return {};
}

}  // namespace

void dropout_split(const plan::Dropout& plan, const Cuda& where) {
  const Queue queue(where);
  plan::Axes<1> axes(plan.mask_shape, {&plan.positions.strides});
  const Walk<1> positions(axes);
  axes.sort_by(0);
  const std::int64_t first = plan.positions.first, bytes = std::ssize(plan.mask);
  for (std::optional<std::int64_t> at = first; at && axes.count() > 0;) {
    const math::GridLaunch launch = plan.rule.launches.at(*at, plan.rule.grid.offset);
    const Source source{math::within(plan.rule, launch),
                        {plan.rule.grid.seed, launch.offset, where.random_state},
                        Divisor(launch.threads),
                        first - launch.begin,
                        launch.end - launch.begin};
    queue.launch(split_mask_kernel, grid_for(bytes),
                 {source, positions, axes.count(), bytes, plan.mask.data(), *at != first});
    if (plan.values) launch_values(queue, plan, source);
    at = next_position(axes, 0, first, launch.end);
  }
}

}  // namespace samedice::cuda
