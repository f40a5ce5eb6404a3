#include "cpu/softmax.h"

#include <algorithm>
#include <vector>

#include "cpu/parallel.h"
#include "cpu/softmax_long_rows.h"
#include "cpu/softmax_short_rows.h"

namespace samedice::cpu {
namespace {

std::int64_t class_count(const plan::Softmax& plan) {
  return plan.logits ? plan.logits->shape[plan.row_shape.size()] : 0;
}

// Whole blocks wherever there are enough rows to share out.
std::int64_t chunk_rows(const plan::Softmax& plan) {
  if (class_count(plan) <= 256) return 2 * panel_rows;
  return std::clamp<std::int64_t>(element_count(plan.row_shape) / 4, 1, 16);
}

// Stands in for a worker when the summaries are all there is.
struct NoLogits {
  std::int64_t block_rows() const { return panel_rows; }
  void summarize(RowBlock& /*block*/) const {}
  void write(const RowBlock& /*block*/) const {}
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
  const std::int64_t per_chunk = chunk_rows(plan);
  const std::int64_t chunks = chunk_count(plan);
  // A row costs about as much as 32 of its logits.
  const std::int64_t rows_for_a_thread =
      math::ceil_div<std::int64_t>(1 << 15, class_count(plan) + 32);
  const auto threads =
      static_cast<int>(std::min<std::int64_t>(threads_for(rows, rows_for_a_thread), chunks));
  std::vector<Worker> workers;
  workers.reserve(threads);
  for (int i = 0; i < threads; ++i) workers.emplace_back(arguments...);
  const Targets targets(plan);

  const Schedule schedule = plan.skips_rows ? Schedule::dynamic : Schedule::even;
  parallel_for(chunks, threads, schedule, [&](int index, auto begin, auto end) {
    Worker& worker = workers[index];
    RowBlock block;
    for (std::int64_t chunk = begin; chunk < end; ++chunk) {
      const std::int64_t stop = std::min(rows, (chunk + 1) * per_chunk);
      for (block.begin = chunk * per_chunk; block.begin < stop; block.begin += block.count) {
        block.count = std::min(worker.block_rows(), stop - block.begin);
        targets.read(block.begin, block.count, block.target);
        worker.summarize(block);
        adopt_known(plan, block);
        for (std::int64_t r = 0; !plan.summaries.empty() && r < block.count; ++r) {
          const bool counts = block.target[r] >= target_is_soft;
          plan.summaries[block.begin + r] = counts ? block.row(r).summary : RowSummary{};
        }
        op.finish(chunk, block);
        if (plan.grad || plan.log_probs) worker.write(block);
      }
    }
    finish_streaming();
  });
}

}  // namespace

std::int64_t chunk_count(const plan::Softmax& plan) {
  return math::ceil_div(element_count(plan.row_shape), chunk_rows(plan));
}

void run_softmax(const plan::Softmax& plan, RowOperator& op) {
  active_isa();  // may throw, which a thread must not
  if (!plan.logits) return run_with<NoLogits>(plan, op);
  if (plan.logits->dtype == DType::f64) {
    const SoftmaxPass<double> pass(plan, kernels_for<SoftmaxKernels<double>, Isa::plain>(),
                                   op.needs);
    return run_with<LongRows<double>>(plan, op, pass);
  }
  const SoftmaxPass<float> pass(plan, active_kernels<SoftmaxKernels<float>>(), op.needs);
  if (ShortRows::suits(pass)) return run_with<ShortRows>(plan, op, pass);
  run_with<LongRows<float>>(plan, op, pass);
}

}  // namespace samedice::cpu
