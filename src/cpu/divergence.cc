// A row is taken in blocks that stay in the first-level cache. The softmax's kernels transform and
// exponentiate them, and the compiler vectorises the terms.
#include "cpu/divergence.h"

#include <vector>

#include "cpu/parallel.h"
#include "cpu/softmax_kernels.h"
#include "cpu/vectorized.h"
#include "math/convert.h"
#include "plan/dtypes.h"

namespace samedice::cpu {
namespace {

using Plan = plan::Divergence;
using math::DivergenceKind;

constexpr std::int64_t block = 1024;
constexpr int lanes = 16;

template <class Real>
struct Buffers {
  using Block = Real[block + 2 * real_slack];
  alignas(64) Block z[2], exps[2], value, pull;
};

template <class Real>
class Row {
 public:
  Row(const Plan& plan, std::int64_t index, Buffers<Real>& buffers)
      : plan_(plan), at_(plan.rows.offsets(index)), own_(buffers) {
    for (int side = 0; side < 2; ++side) {
      RowSummary whole = plan.given[side] != nullptr ? plan.given[side][index] : RowSummary{};
      if (plan.given[side] == nullptr) {
        each_block([&](auto first, auto count) {
          whole = math::merge_summaries(whole, load(side, first, count));
        });
      }
      normalisers_[side] = math::Normaliser<Real>::of(whole.max, whole.sum_exp);
    }
  }

  void run() {
    const bool sliced = plan_.given[0] != nullptr;
    double value = 0, pull = 0;
    if (plan_.backward && sliced) {
      pull = read(Plan::pull);
    } else {
      each_block([&](auto first, auto count) {
        find_terms(first, count);
        value += sum_of(own_.value, count);
        pull += sum_of(own_.pull, count);
      });
    }
    if (plan_.backward) return write_gradient(static_cast<Real>(pull));
    write(Plan::per_row, value);
    if (sliced) write(Plan::pull, pull);
  }

 private:
  template <class Visit>
  void each_block(Visit visit) const {
    for (std::int64_t first = 0; first < plan_.classes; first += block) {
      visit(first, std::min(block, plan_.classes - first));
    }
  }

  double read(Plan::Tensor tensor) const {
    const View& view = plan_.views[tensor];
    return plan::visit_floating(view.dtype, [&]<class T>(T) -> double {
      return math::widen(static_cast<const T*>(view.data)[at_[tensor]]);
    });
  }

  void write(Plan::Tensor tensor, double value) const {
    const View& view = plan_.views[tensor];
    plan::visit_floating(view.dtype, [&]<class T>(T) {
      static_cast<T*>(view.data)[at_[tensor]] = math::narrow<T>(value);
    });
  }

  void* address(int tensor, std::int64_t first) const {
    const View& view = plan_.views[tensor];
    const std::int64_t place = at_[tensor] + first * plan_.class_strides[tensor];
    return static_cast<std::byte*>(view.data) + place * size_of(view.dtype);
  }
  Matrix matrix(int tensor, std::int64_t count) const {
    return {{1, count}, {0, plan_.class_strides[tensor]}};
  }

  Run<Real> sum(Real* from, std::int64_t count, Real max, const math::LogitTransform& transform,
                Real* to, Keep keep) const {
    Run<Real> run{};
    run.logits = from, run.count = count, run.target = -1, run.kept = to, run.max = max;
    const auto kernel = kernels_.sum[static_cast<int>(dtype_of<Real>())];
    kernel(&run, 1, {.transform = transform}, keep);
    return run;
  }

  // Leaves a block's transformed logits in z.
  RowSummary load(int side, std::int64_t first, std::int64_t count) {
    Real* const z = own_.z[side];
    const auto gather = staging_.gather[static_cast<int>(plan_.views[side].dtype)];
    gather(address(side, first), matrix(side, count), z, block);
    const Run<Real> run = sum(z, count, -INFINITY, plan_.transforms[side], z, Keep::logits);
    return {.max = run.max, .sum_exp = run.sum_exp};
  }

  void find_terms(std::int64_t first, std::int64_t count) {
    for (int side = 0; side < 2; ++side) {
      load(side, first, count);
      sum(own_.z[side], count, normalisers_[side].shift, {}, own_.exps[side], Keep::exps);
    }
    if (plan_.kind == DivergenceKind::forward) return terms_of<DivergenceKind::forward>(count);
    if (plan_.kind == DivergenceKind::reverse) return terms_of<DivergenceKind::reverse>(count);
    terms_of<DivergenceKind::mixed>(count);
  }

  template <DivergenceKind kind>
  void terms_of(std::int64_t count) {
    vectorized(
        count, [count, &own = own_, student = normalisers_[0], teacher = normalisers_[1],
                beta = static_cast<Real>(plan_.beta), rest = static_cast<Real>(1 - plan_.beta)] {
          const auto s = student, t = teacher;
          const Real b = beta, r = rest;
          for (std::int64_t i = 0; i < count; ++i) {
            const auto term =
                math::divergence_term<kind>(s.chance(own.z[0][i] - s.shift, own.exps[0][i]),
                                            t.chance(own.z[1][i] - t.shift, own.exps[1][i]), b, r);
            own.value[i] = term.value;
            own.pull[i] = term.pull;
          }
        });
  }

  static double sum_of(Real* values, std::int64_t count) {
    std::fill_n(values + count, lanes, 0);
    Real sums[lanes] = {};
    for (std::int64_t i = 0; i < count; i += lanes) {
      for (int k = 0; k < lanes; ++k) sums[k] += values[i + k];
    }
    double total = 0;
    for (const Real part : sums) total += part;
    return total;
  }

  void write_gradient(Real row_pull) {
    const math::LogitTransform& transform = plan_.transforms[0];
    const auto factor = static_cast<Real>(read(Plan::per_row) * transform.scale);
    const auto cap = static_cast<Real>(transform.cap);
    const Real to_probability = normalisers_[0].factor;
    const auto scatter = staging_.scatter[static_cast<int>(plan_.views[Plan::grad].dtype)];
    each_block([&](auto first, auto count) {
      find_terms(first, count);
      vectorized(count, [=, &own = own_] {
        for (std::int64_t i = 0; i < count; ++i) {
          const Real probability = own.exps[0][i] * to_probability;
          own.value[i] = factor * math::divergence_gradient(own.pull[i], probability, row_pull);
        }
        for (std::int64_t i = 0; i < (cap != 0 ? count : 0); ++i) {
          own.value[i] *= math::softcap_slope<Real>(own.z[0][i], cap, 1);
        }
      });
      scatter(own_.value, block, address(Plan::grad, first), matrix(Plan::grad, count));
    });
  }

  const Plan& plan_;
  const plan::Offsets<Plan::tensors> at_;
  Buffers<Real>& own_;
  math::Normaliser<Real> normalisers_[2];
  const SoftmaxKernels<Real>& kernels_ = active_kernels<SoftmaxKernels<Real>>();
  const StagingKernels<Real>& staging_ = active_kernels<StagingKernels<Real>>();
};

template <class Real>
void each_row(const Plan& plan) {
  active_isa();  // may throw, which a thread must not
  const std::int64_t rows = plan.rows.count();
  const int threads = threads_for(rows * plan.classes, 1 << 12);
  std::vector<Buffers<Real>> buffers(threads);
  parallel_for(rows, threads, Schedule::even, [&](int worker, auto begin, auto end) {
    for (std::int64_t r = begin; r < end; ++r) Row<Real>(plan, r, buffers[worker]).run();
  });
}

}  // namespace

void divergence(const Plan& plan) {
  plan.views[Plan::student].dtype == DType::f64 ? each_row<double>(plan) : each_row<float>(plan);
}

}  // namespace samedice::cpu
