// A block takes a row. The fused loss calls this with tiles that stay in the second-level cache.
#include "cuda/back_end.h"
#include "cuda/queue.h"
#include "cuda/strided.h"
#include "cuda/warp.h"

namespace samedice::cuda {
namespace {

using Plan = plan::Divergence;
using math::DivergenceKind;

constexpr int threads = 256;
constexpr int warps = threads / warp_lanes;

struct Rows {
  Walk<Plan::tensors> walk;
  void* data[Plan::tensors];
  DType dtypes[Plan::tensors];
  std::int64_t classes, class_strides[3];
  double factors[2], caps[2], logit_scale, beta;
  const RowSummary* given[2];
  DivergenceKind kind;
  bool backward;
};

// Every thread gets the result, combined in a fixed order.
template <class Real, class Combine>
SAMEDICE_DEVICE Real reduce_block(Real value, Combine combine) {
  Real* const parts = reinterpret_cast<Real*>(shared_memory());
  value = reduce_lanes(value, warp_lanes, combine);
  sync_block();
  if (thread_index() % warp_lanes == 0) parts[thread_index() / warp_lanes] = value;
  sync_block();
  return reduce_lanes(parts[thread_index() % warps], warps, combine);
}

template <class Real>
SAMEDICE_KERNEL(threads, sizeof(Real) == 4 ? 3 : 2)
void divergence_kernel(SAMEDICE_CONSTANT Rows call) {
  const std::int64_t row = block_index();
  const auto at = call.walk.offsets(row);
  const auto add = [](Real a, Real b) { return a + b; };
  const auto each_class = [&](auto visit) {
    SAMEDICE_UNROLL_BY(1)
    for (std::int64_t c = thread_index(); c < call.classes; c += threads) visit(c);
  };
  const auto logit = [&](int side, std::int64_t c) {
    const std::int64_t place = at.of[side] + c * call.class_strides[side];
    const Real z = load_as<Real>(call.data[side], call.dtypes[side], place) *
                   static_cast<Real>(call.factors[side]);
    return call.caps[side] == 0 ? z : static_cast<Real>(call.caps[side]) * std::tanh(z);
  };
  const auto normaliser = [&](int side) {
    if (const RowSummary* given = call.given[side]; given != nullptr) {
      return math::Normaliser<Real>::of(load(&given[row].max), load(&given[row].sum_exp));
    }
    Real max = -INFINITY, sum = 0;
    each_class([&](std::int64_t c) { max = std::fmax(max, logit(side, c)); });
    max = reduce_block(max, [](Real a, Real b) { return std::fmax(a, b); });
    each_class([&](std::int64_t c) { sum += std::exp(logit(side, c) - math::shift_for(max)); });
    return math::Normaliser<Real>::of(max, reduce_block(sum, add));
  };
  const math::Normaliser<Real> student = normaliser(0), teacher = normaliser(1);
  const auto chance = [](const math::Normaliser<Real>& of, Real z) {
    return of.chance(z - of.shift, std::exp(z - of.shift));
  };
  const auto term = [&](math::Chance<Real> own, std::int64_t c) {
    const math::Chance<Real> other = chance(teacher, logit(1, c));
    const auto beta = static_cast<Real>(call.beta), rest = static_cast<Real>(1 - call.beta);
    if (call.kind == DivergenceKind::forward) {
      return math::divergence_term<DivergenceKind::forward>(own, other, beta, rest);
    }
    return call.kind == DivergenceKind::reverse
               ? math::divergence_term<DivergenceKind::reverse>(own, other, beta, rest)
               : math::divergence_term<DivergenceKind::mixed>(own, other, beta, rest);
  };
  const auto read = [&](int t) { return load_as<Real>(call.data[t], call.dtypes[t], at.of[t]); };

  const bool sliced = call.given[0] != nullptr;
  Real value = 0, pull = 0;
  if (call.backward && sliced) {
    pull = read(Plan::pull);
  } else {
    each_class([&](std::int64_t c) {
      const auto found = term(chance(student, logit(0, c)), c);
      value += found.value, pull += found.pull;
    });
    value = reduce_block(value, add), pull = reduce_block(pull, add);
  }
  if (!call.backward) {
    const auto write = [&](int t, Real x) { store_as(call.data[t], call.dtypes[t], at.of[t], x); };
    if (thread_index() == 0) write(Plan::per_row, value);
    if (thread_index() == 0 && sliced) write(Plan::pull, pull);
    return;
  }
  const Real factor = read(Plan::per_row) * static_cast<Real>(call.logit_scale);
  const auto cap = static_cast<Real>(call.caps[0]);
  each_class([&](std::int64_t c) {
    const Real z = logit(0, c);
    const math::Chance<Real> own = chance(student, z);
    Real gradient = factor * math::divergence_gradient(term(own, c).pull, own.probability, pull);
    if (cap != 0) gradient *= math::softcap_slope<Real>(z, cap, 1);
    store_as(call.data[Plan::grad], call.dtypes[Plan::grad],
             at.of[Plan::grad] + c * call.class_strides[Plan::grad], gradient);
  });
}

}  // namespace

void divergence(const Plan& plan, const Cuda& where) {
  Rows call{};
  call.walk = Walk(plan.rows);
  for (int t = 0; t < Plan::tensors; ++t) {
    call.data[t] = plan.views[t].data, call.dtypes[t] = plan.views[t].dtype;
  }
  std::copy_n(plan.class_strides.begin(), 3, call.class_strides);
  for (int side = 0; side < 2; ++side) {
    const auto [scale, cap] = plan.transforms[side];
    call.factors[side] = scale / (cap != 0 ? cap : 1), call.caps[side] = cap;
    call.given[side] = plan.given[side];
  }
  call.classes = plan.classes, call.logit_scale = plan.transforms[0].scale;
  call.beta = plan.beta, call.kind = plan.kind, call.backward = plan.backward;
  const bool wide = plan.views[Plan::student].dtype == DType::f64;
  Queue(where).launch(wide ? divergence_kernel<double> : divergence_kernel<float>,
                      {plan.rows.count(), threads, warps * sizeof(double)}, call);
}

}  // namespace samedice::cuda
