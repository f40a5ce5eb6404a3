#include "samedice/token_stats.h"

#include <cmath>

#include "conformance/on_softmax.h"
#include "support/expect.h"
#include "support/loss_case.h"

namespace samedice::test {
namespace {

SAMEDICE_CONFORMANCE_SUITE(TokenStats);

struct Answer {
  std::vector<double> log_prob, entropy, lse, argmax, grad;
};

// `upstream` holds the gradients of the log-probability, the entropy and the lse.
Answer reference(const LossProblem& problem, const std::vector<Tensor>& upstream) {
  const LossAnswer softmax = reference_loss(problem);
  const std::vector<double> zeros(problem.rows);
  Answer answer{zeros, zeros, zeros, std::vector<double>(problem.rows, -1),
                std::vector<double>(problem.logits.size())};
  for (std::int64_t n = 0; n < problem.rows; ++n) {
    const auto target = static_cast<std::int64_t>(problem.targets[n]);
    if (target == problem.options.ignore_index) continue;
    const double* log_p = &softmax.log_probs[n * problem.classes];
    const double* x = &problem.logits[n * problem.classes];
    answer.log_prob[n] = log_p[target];
    answer.lse[n] = softmax.lse[n];
    answer.argmax[n] = static_cast<double>(std::max_element(x, x + problem.classes) - x);
    for (std::int64_t c = 0; c < problem.classes; ++c)
      answer.entropy[n] -= std::exp(log_p[c]) * log_p[c];
    for (std::int64_t c = 0; c < problem.classes; ++c) {
      const double p = std::exp(log_p[c]);
      const double scale = problem.options.logit_scale;
      const double tanh =
          problem.options.softcap ? std::tanh(x[c] * scale / *problem.options.softcap) : 0;
      answer.grad[n * problem.classes + c] =
          scale * (1 - tanh * tanh) *
          (upstream[0].at(n) * ((c == target ? 1 : 0) - p) -
           upstream[1].at(n) * p * (log_p[c] + answer.entropy[n]) + upstream[2].at(n) * p);
    }
  }
  return answer;
}

TEST_P(TokenStats, MatchTheReferenceWholeAndInSlices) {
  Rng rng(9);
  for (int trial = 0; trial < 200 && !HasFailure(); ++trial) {
    LossCase c(rng, false, trial % 25 == 24 ? pick_of(rng, {20000, 20000, 250000}) : 0);
    SCOPED_TRACE(testing::Message() << "trial " << trial << ", " << c.describe());
    const CrossEntropyOptions& loss = c.problem.options;
    TokenStatsOptions options{loss.ignore_index, loss.logit_scale, loss.softcap, c.class_axis};
    std::vector<Tensor> upstream, results;
    for (int k = 0; k < 3; ++k) {
      upstream.push_back(Tensor::any_layout(pick_floating(rng), c.row_shape, rng));
      upstream.back().fill([&](auto) { return pick_real(rng, -1, 1); });
      results.push_back(Tensor::any_layout(DType::f64, c.row_shape, rng));
    }
    Tensor argmax = Tensor::any_layout(DType::i64, c.row_shape, rng);
    Tensor grad = Tensor::any_layout(c.dtype, c.shape, rng);
    const TokenStatsOutputs outputs{results[0].view(), results[1].view(), results[2].view(),
                                    argmax.view()};
    const TokenStatsUpstream arriving{upstream[0].view(), upstream[1].view(), upstream[2].view()};

    if (coin(rng)) {
      on::token_stats(c.logits->view(), c.target->view(), outputs, options);
      on::token_stats_backward(c.logits->view(), c.target->view(), arriving, grad.view(), options);
    } else {
      const std::int64_t classes = c.problem.classes;
      const std::int64_t cut = pick(rng, 0, classes);
      const std::pair<std::int64_t, std::int64_t> slices[] = {{0, cut}, {cut, classes - cut}};
      std::vector<RowSummary> merged(c.problem.rows), part(c.problem.rows);
      for (const auto& [first, count] : slices) {
        options.slice = ClassSlice{first, classes};
        on::token_stats_summarize(c.classes(*c.logits, first, count), c.target->view(), part,
                                  options);
        for (std::size_t n = 0; n < part.size(); ++n) merged[n] = merge(merged[n], part[n]);
      }
      on::token_stats_from_summaries(merged, c.target->view(), classes, outputs, options);
      for (const auto& [first, count] : slices) {
        options.slice = ClassSlice{first, classes};
        on::token_stats_backward(c.classes(*c.logits, first, count), c.target->view(), arriving,
                                 c.classes(grad, first, count), options, merged);
      }
    }

    const Answer want = reference(c.problem, upstream);
    EXPECT_TRUE(close(results[0].values(), want.log_prob, c.noise(), c.noise()));
    EXPECT_TRUE(close(results[1].values(), want.entropy, c.noise(), c.noise()));
    EXPECT_TRUE(close(results[2].values(), want.lse, c.noise(), c.noise()));
    EXPECT_TRUE(identical(argmax.values(), want.argmax));
    EXPECT_TRUE(close(c.by_row(grad), want.grad, epsilon(c.dtype) / 2 + c.noise(), 2 * c.noise()));
    EXPECT_TRUE(grad.gaps_untouched());
  }
}

TEST_P(TokenStats, TheArgmaxSeesThroughASaturatedCap) {
  Rng rng(2);
  for (const std::int64_t classes : {3, 128, 257, 4097, 20000, 70000}) {
    for (const DType dtype : floating_types) {
      Tensor logits = Tensor::any_layout(dtype, {2, classes}, rng);
      const std::vector<double> want{static_cast<double>(classes - 1),
                                     std::floor(static_cast<double>(classes) / 2)};
      logits.fill([&](std::int64_t i) {
        return i == classes - 1 || i >= classes + classes / 2 ? 101 : 100;
      });
      const Tensor target = Tensor::of(DType::i64, {2}, {0, 0});
      Tensor whole(DType::i64, {2}), halves(DType::i64, {2});
      TokenStatsOptions options{.softcap = 2};
      on::token_stats(logits.view(), target.view(), {.argmax = whole.view()}, options);
      EXPECT_TRUE(identical(whole.values(), want)) << classes;

      std::vector<RowSummary> merged(2), part(2);
      for (const std::int64_t first : {std::int64_t{1}, std::int64_t{0}}) {
        View some = logits.view();
        some.data = static_cast<char*>(some.data) + first * some.strides[1] * size_of(dtype);
        some.shape[1] = first == 0 ? 1 : classes - 1;
        options.slice = ClassSlice{first, classes};
        on::token_stats_summarize(some, target.view(), part, options);
        for (std::size_t n = 0; n < 2; ++n) merged[n] = merge(merged[n], part[n]);
      }
      on::token_stats_from_summaries(merged, target.view(), classes, {.argmax = halves.view()},
                                     options);
      EXPECT_TRUE(identical(halves.values(), want)) << classes;
    }
  }
}

TEST_P(TokenStats, MaskedClassesAddNoEntropy) {
  for (const std::int64_t classes : {3, 100, 5000, 40000}) {
    Tensor logits(DType::f32, {classes});
    logits.fill([&](std::int64_t c) { return c >= classes - 2 ? 0 : -INFINITY; });
    const Tensor target = Tensor::of(DType::i64, {}, {static_cast<double>(classes - 1)});
    double entropy = 0;
    std::int64_t argmax = 0;
    on::token_stats(logits.view(), target.view(),
                    {.entropy = View(&entropy, {}), .argmax = View(&argmax, {})});
    EXPECT_NEAR(entropy, 0.693147, 1e-6);
    EXPECT_EQ(argmax, classes - 2);
    const double one = 1;
    on::token_stats_backward(logits.view(), target.view(), {.entropy = ConstView(&one, {})},
                             logits.view());
    EXPECT_TRUE(close(logits.values(), std::vector<double>(classes), 0, 0));
  }
}

TEST(TokenStatsInput, IsRefusedWithNothingWritten) {
  const Tensor logits = Tensor::of(DType::f32, {1, 2}, {1, 2});
  Tensor out(DType::f32, {1});
  EXPECT_TRUE(refuses(
      [&] { token_stats(logits.view(), Tensor::of(DType::i64, {1}, {2}).view(), {out.view()}); },
      Error::Kind::index, {"token_stats: target is 2"}));
  EXPECT_TRUE(refuses(
      [&] {
        token_stats(logits.view(), Tensor::of(DType::i64, {1}, {0}).view(), {.argmax = out.view()});
      },
      Error::Kind::type, {"argmax has type float32", "int64"}));
  EXPECT_TRUE(out.untouched());
}

}  // namespace
}  // namespace samedice::test
