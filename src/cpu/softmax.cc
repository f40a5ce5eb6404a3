#include "cpu/softmax.h"

#include <algorithm>
#include <type_traits>
#include <vector>

#include "cpu/parallel.h"
#include "cpu/softmax_known_rows.h"
#include "cpu/softmax_long_rows.h"
#include "cpu/softmax_short_rows.h"
#include "cpu/softmax_strided_rows.h"

namespace samedice::cpu {
namespace {

std::int64_t class_count(const plan::Softmax& plan) {
  return plan.logits ? plan.logits->shape[plan.row_shape.size()] : 0;
}

// Stands in for a worker when the summaries are all there is.
struct NoLogits {
  std::int64_t block_rows() const { return panel_rows; }
  void summarize(RowBlock& /*block*/) const {}
  void write(const RowBlock& /*block*/) const {}
  void flush() const {}
};

// Puts in what the caller knows better than these logits do.
void adopt_known(const plan::Softmax& plan, RowBlock& block) {
  for (std::int64_t r = 0; !plan.given.empty() && r < block.count; ++r) {
    const RowSummary& given = plan.given[block.begin + r];
    block.set_row(r, given, std::log(given.sum_exp));
  }
  for (std::int64_t r = 0; plan.normalized && r < block.count; ++r) {
    RowSummary summary = block.row(r).summary;
    summary.max = 0;
    summary.sum_exp = 1;
    block.set_row(r, summary, 0);
  }
}

template <class Worker, class... Arguments>
void run_with(const plan::Softmax& plan, RowOperator& op, const Arguments&... arguments) {
  const std::int64_t rows = element_count(plan.row_shape);
  if (rows == 0) return;
  // A row costs about as much as 16 of its logits.
  const std::int64_t row_cost = class_count(plan) + 16;
  std::vector<Worker> workers;
  const int most_threads = threads_for(rows, math::ceil_div<std::int64_t>(1 << 14, row_cost));
  workers.reserve(most_threads);
  const std::int64_t block_rows = workers.emplace_back(arguments...).block_rows();
  const std::int64_t blocks = math::ceil_div(rows, block_rows);
  const auto threads = static_cast<int>(std::min<std::int64_t>(most_threads, blocks));
  for (int i = 1; i < threads; ++i) workers.emplace_back(arguments...);
  const Targets targets(plan);

  // Beyond the caches, a fixed share gains nothing and would wait for the slower thread. Slabs want
  // long ranges more.
  constexpr bool slabs = std::is_same_v<Worker, StridedRows>;
  const bool uneven = !slabs && (plan.skips_rows || rows > (std::int64_t{1} << 24) / row_cost);
  parallel_for(blocks, threads, uneven ? Schedule::dynamic : Schedule::even,
               [&](int index, auto begin, auto end) {
                 Worker& worker = workers[index];
                 RowBlock block(std::min(block_rows, rows));
                 if constexpr (slabs) worker.expect_rows_until(std::min(end * block_rows, rows));
                 for (std::int64_t b = begin; b < end; ++b) {
                   block.begin = b * block_rows;
                   block.count = std::min(block_rows, rows - block.begin);
                   targets.read(block.begin, block.count, block.target);
                   if (op.take_over(block)) continue;
                   worker.summarize(block);
                   adopt_known(plan, block);
                   for (std::int64_t r = 0; !plan.summaries.empty() && r < block.count; ++r) {
                     const bool counts = block.target[r] >= target_is_soft;
                     plan.summaries[block.begin + r] = counts ? block.row(r).summary : RowSummary{};
                   }
                   op.finish(block);
                   if (plan.grad || plan.log_probs) worker.write(block);
                 }
                 worker.flush();
                 finish_streaming();
               });
}

template <class Real>
void run_as(const plan::Softmax& plan, RowOperator& op) {
  const SoftmaxPass<Real> pass(plan, op.needs);
  if (ShortRows<Real>::suits(pass)) return run_with<ShortRows<Real>>(plan, op, pass);
  if (KnownRows<Real>::suits(pass)) return run_with<KnownRows<Real>>(plan, op, pass);
  if constexpr (std::is_same_v<Real, float>) {
    if (StridedRows::suits(pass)) return run_with<StridedRows>(plan, op, pass);
  }
  run_with<LongRows<Real>>(plan, op, pass);
}

}  // namespace

std::int64_t rows_per_sum(const plan::Softmax& plan) {
  return class_count(plan) <= 512 ? summed_rows : 1;
}

void run_softmax(const plan::Softmax& plan, RowOperator& op) {
  active_isa();  // may throw, which a thread must not
  if (!plan.logits) return run_with<NoLogits>(plan, op);
  if (plan.logits->dtype == DType::f64) return run_as<double>(plan, op);
  run_as<float>(plan, op);
}

}  // namespace samedice::cpu
