#include "cpu/variates.h"

#include "cpu/parallel.h"
#include "math/convert.h"
#include "plan/dtypes.h"

namespace samedice::cpu {
namespace {

double value_at(const ConstView& view, std::int64_t offset) {
  return plan::visit_floating(view.dtype, [&]<class T>(T) -> double {
    return math::widen(static_cast<const T*>(view.data)[offset]);
  });
}

}  // namespace

void variates(const plan::Variates& plan) {
  const plan::Offsets<4> step = plan.axes.inner().strides;
  const auto run = [&](const plan::Offsets<4>& at, std::int64_t, std::int64_t length) {
    for (std::int64_t i = 0; i < length; ++i) {
      const math::Attempts attempts(plan.stream, plan.first_position + at[0] + i * step[0]);
      const double x = math::variate(plan.law, attempts, value_at(plan.first, at[2] + i * step[2]),
                                     value_at(plan.second, at[3] + i * step[3]), plan.least);
      plan::visit_floating(plan.out.dtype, [&]<class T>(T) {
        static_cast<T*>(plan.out.data)[at[1] + i * step[1]] = math::narrow<T>(x);
      });
    }
  };
  const std::int64_t count = plan.axes.count();
  parallel_for(count, threads_for(count, 512), Schedule::dynamic,
               [&](int, auto begin, auto end) { plan.axes.for_each_run(begin, end - begin, run); });
}

std::optional<double> bad_parameter(Law law, int parameter, const ConstView& values) {
  const plan::Axes<1> axes = plan::Axes<1>(values.shape, {&values.strides}).joined<0>();
  const std::int64_t stride = axes.inner().strides[0];
  std::optional<double> found;
  axes.for_each_run(0, values.size(), [&](auto at, auto, std::int64_t length) {
    for (std::int64_t i = 0; i < (stride == 0 ? 1 : length) && !found; ++i) {
      const double value = value_at(values, at[0] + i * stride);
      if (!math::is_allowed(law, parameter, value)) found = value;
    }
  });
  return found;
}

}  // namespace samedice::cpu
