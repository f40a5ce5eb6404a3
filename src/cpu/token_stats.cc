#include "cpu/token_stats.h"

#include "cpu/softmax.h"
#include "math/token_stats.h"

namespace samedice::cpu {
namespace {

class TokenStatsRows final : public RowOperator {
 public:
  explicit TokenStatsRows(const plan::TokenStats& plan)
      : wants_gradient_(plan.softmax.grad.has_value()),
        log_prob_upstream_(plan.upstream.log_prob),
        entropy_upstream_(plan.upstream.entropy),
        lse_upstream_(plan.upstream.lse),
        log_prob_(plan.outputs.log_prob),
        entropy_(plan.outputs.entropy),
        lse_(plan.outputs.lse),
        argmax_(plan.outputs.argmax) {
    const bool summaries = !plan.softmax.summaries.empty();
    needs.entropy = summaries || plan.outputs.entropy || plan.upstream.entropy;
    needs.argmax = summaries || plan.outputs.argmax;
  }

  void finish(RowBlock& block) override {
    const auto put = [&](const RowWriter& writer, double (math::Softmax::*value)() const) {
      writer.write(block.begin, block.count, [&](std::int64_t r) {
        return block.target[r] < 0 ? 0 : (block.row(r).*value)();
      });
    };
    put(log_prob_, &math::Softmax::target_log_prob);
    put(entropy_, &math::Softmax::entropy);
    put(lse_, &math::Softmax::lse);
    argmax_.write(block.begin, block.count, [&](std::int64_t r) {
      return block.target[r] < 0 ? -1 : math::argmax_of(block.row(r).summary);
    });
    if (!wants_gradient_) return;

    double log_prob[panel_rows];
    double entropy[panel_rows];
    double lse[panel_rows];
    log_prob_upstream_.read(block.begin, block.count, log_prob, 0);
    entropy_upstream_.read(block.begin, block.count, entropy, 0);
    lse_upstream_.read(block.begin, block.count, lse, 0);
    for (std::int64_t r = 0; r < block.count; ++r) {
      block.set_form(
          r, math::token_stats_gradient(block.row(r).summary, log_prob[r], entropy[r], lse[r]));
    }
  }

 private:
  bool wants_gradient_;
  RowReader log_prob_upstream_, entropy_upstream_, lse_upstream_;
  RowWriter log_prob_, entropy_, lse_, argmax_;
};

}  // namespace

void token_stats(const plan::TokenStats& plan) {
  TokenStatsRows rows(plan);
  run_softmax(plan.softmax, rows);
}

}  // namespace samedice::cpu
