// Random problems against the reference. Named edge cases are in cross_entropy_edge_test.cc.
#include "samedice/cross_entropy.h"

#include <cmath>

#include "conformance/on_softmax.h"
#include "support/expect.h"
#include "support/loss_case.h"

namespace samedice::test {
namespace {

SAMEDICE_CONFORMANCE_SUITE(CrossEntropy);

// Half a step of the stored type, and of its subnormals.
testing::AssertionResult close_as(DType stored, const std::vector<double>& got,
                                  const std::vector<double>& want, double noise, double scale) {
  return close(got, want, epsilon(stored) / 2 + noise,
               noise * scale + (stored == DType::f16 ? 0x1p-25 : 0));
}

testing::AssertionResult gradient_is(const LossCase& c, const Tensor& grad,
                                     const LossAnswer& want) {
  if (!grad.gaps_untouched()) return testing::AssertionFailure() << "wrote between the elements";
  return close_as(c.dtype, c.by_row(grad), want.grad, c.noise(), want.grad_scale);
}

Tensor any_upstream(const LossCase& c, Rng& rng, std::vector<double>& values) {
  Tensor upstream = Tensor::any_layout(pick_floating(rng), c.loss_shape(), rng);
  values = upstream.fill([&](auto) { return pick_real(rng, -2, 2); }).values();
  return upstream;
}

TEST_P(CrossEntropy, ForwardMatchesTheReference) {
  Rng rng(5);
  for (int trial = 0; trial < 400 && !HasFailure(); ++trial) {
    LossCase c(rng, true);
    SCOPED_TRACE(testing::Message() << "trial " << trial << ", " << c.describe());
    const LossAnswer want = reference_loss(c.problem);
    Tensor loss = Tensor::any_layout(pick_of(rng, {DType::f32, DType::f64, DType::bf16}),
                                     c.loss_shape(), rng);
    Tensor z_loss = Tensor::any_layout(DType::f64, c.loss_shape(), rng);
    Tensor lse = Tensor::any_layout(pick_floating(rng), c.row_shape, rng);
    const auto like_logits = [&] {
      return coin(rng) ? Tensor(c.logits->layout()) : Tensor::any_layout(c.dtype, c.shape, rng);
    };
    Tensor log_probs = like_logits();
    Tensor grad = like_logits();
    CrossEntropyOutputs outputs{loss.view(), z_loss.view()};
    if (coin(rng)) outputs.lse = lse.view();
    if (coin(rng)) outputs.log_probs = log_probs.view();
    if (coin(rng)) outputs.grad = grad.view();
    on::cross_entropy(c.logits->view(), c.target->view(), outputs, c.options());

    const double rows =
        c.problem.options.reduction == Reduction::none ? 1 : static_cast<double>(c.problem.rows);
    EXPECT_TRUE(
        close_as(loss.layout().dtype, loss.values(), want.loss, c.noise(), 2 * std::sqrt(rows)));
    EXPECT_TRUE(close_as(DType::f64, z_loss.values(), want.z_loss, c.noise(), 1));
    EXPECT_TRUE(!outputs.lse || close_as(lse.layout().dtype, lse.values(), want.lse, c.noise(), 1));
    EXPECT_TRUE(outputs.log_probs
                    ? close_as(c.dtype, c.by_row(log_probs), want.log_probs, c.noise(), 1)
                    : testing::AssertionResult(log_probs.untouched()));
    EXPECT_TRUE(outputs.grad ? gradient_is(c, grad, want)
                             : testing::AssertionResult(grad.untouched()));
    EXPECT_TRUE(loss.gaps_untouched() && lse.gaps_untouched() && log_probs.gaps_untouched());
    EXPECT_TRUE(identical(c.by_row(*c.logits), c.problem.logits));

    on::cross_entropy(c.logits->view(), c.target->view(), {.grad = c.logits->view()}, c.options());
    EXPECT_TRUE(gradient_is(c, *c.logits, want));
  }
}

TEST_P(CrossEntropy, BackwardMatchesTheReference) {
  Rng rng(6);
  for (int trial = 0; trial < 250 && !HasFailure(); ++trial) {
    LossCase c(rng, true);
    SCOPED_TRACE(testing::Message() << "trial " << trial << ", " << c.describe());
    const Tensor upstream = any_upstream(c, rng, c.problem.upstream);
    const Tensor z_upstream = any_upstream(c, rng, c.problem.z_upstream);
    const CrossEntropyUpstream both{upstream.view(), z_upstream.view()};
    const LossAnswer want = reference_loss(c.problem);
    Tensor grad = Tensor::any_layout(c.dtype, c.shape, rng);
    Tensor from_log_probs = grad;
    on::cross_entropy_backward(c.logits->view(), c.target->view(), both, grad.view(), c.options());
    EXPECT_TRUE(gradient_is(c, grad, want));

    // Log-probabilities in 16 bits are too coarse to give this gradient back.
    if (c.problem.options.softcap || size_of(c.dtype) == 2) continue;
    Tensor lse(c.dtype, c.row_shape);
    on::cross_entropy(c.logits->view(), c.target->view(),
                      {.lse = lse.view(), .log_probs = c.logits->view()}, c.options());
    on::cross_entropy_backward_from_log_probs(c.logits->view(), lse.view(), c.target->view(), both,
                                              from_log_probs.view(), c.options());
    EXPECT_TRUE(gradient_is(c, from_log_probs, want));
  }
}

TEST_P(CrossEntropy, BackwardFromTheForwardPassesSummaries) {
  Rng rng(11);
  for (int trial = 0; trial < 120 && !HasFailure(); ++trial) {
    LossCase c(rng, true, pick_of(rng, {3, 257, 1000, 4097}));
    SCOPED_TRACE(testing::Message() << "trial " << trial << ", " << c.describe());
    const Tensor upstream = any_upstream(c, rng, c.problem.upstream);
    const LossAnswer want = reference_loss(c.problem);
    std::vector<RowSummary> summaries(c.problem.rows);
    Tensor loss(DType::f64, c.loss_shape());
    on::cross_entropy(c.logits->view(), c.target->view(),
                      {.loss = loss.view(), .summaries = summaries}, c.options());
    EXPECT_TRUE(
        close_as(DType::f64, loss.values(), want.loss, c.noise(), 2 * std::sqrt(c.problem.rows)));
    Tensor apart(c.logits->layout());
    Tensor& grad = coin(rng) ? apart : *c.logits;
    on::cross_entropy_backward(c.logits->view(), c.target->view(), {upstream.view()}, grad.view(),
                               c.options(), summaries);
    EXPECT_TRUE(gradient_is(c, grad, want));
  }
}

TEST_P(CrossEntropy, SlicesOfTheClassesMergeToTheWhole) {
  Rng rng(7);
  for (int trial = 0; trial < 200 && !HasFailure(); ++trial) {
    LossCase c(rng, false);
    SCOPED_TRACE(testing::Message() << "trial " << trial << ", " << c.describe());
    const std::int64_t classes = c.problem.classes;
    const std::int64_t middle = pick(rng, 0, classes);
    const std::int64_t cuts[] = {0, pick(rng, 0, middle), middle, classes};
    const auto options_for = [&](int rank) {
      CrossEntropyOptions options = c.options();
      options.slice = ClassSlice{cuts[rank], classes};
      return options;
    };
    const auto part = [&](Tensor& tensor, int rank) {
      return c.classes(tensor, cuts[rank], cuts[rank + 1] - cuts[rank]);
    };

    std::vector<RowSummary> merged(c.problem.rows), summaries(c.problem.rows);
    for (int rank = 0; rank < 3; ++rank) {
      on::cross_entropy_summarize(part(*c.logits, rank), c.target->view(), summaries,
                                  options_for(rank));
      for (std::int64_t n = 0; n < c.problem.rows; ++n) merged[n] = merge(merged[n], summaries[n]);
    }
    const Tensor upstream = any_upstream(c, rng, c.problem.upstream);
    const LossAnswer want = reference_loss(c.problem);
    Tensor loss(DType::f64, c.loss_shape());
    on::cross_entropy_from_summaries(merged, c.target->view(), classes, {loss.view()}, c.options());
    EXPECT_TRUE(
        close_as(DType::f64, loss.values(), want.loss, c.noise(), 2 * std::sqrt(c.problem.rows)));

    Tensor grad = Tensor::any_layout(c.dtype, c.shape, rng);
    for (int rank = 0; rank < 3; ++rank) {
      on::cross_entropy_backward(part(*c.logits, rank), c.target->view(), {upstream.view()},
                                 part(grad, rank), options_for(rank), merged);
    }
    EXPECT_TRUE(gradient_is(c, grad, want));
  }
}

// Rows that a GPU cuts into a cluster of blocks, and ones too long even for that.
TEST_P(CrossEntropy, LongRowsMatchTheReferenceWithAnyOptions) {
  Rng rng(10);
  for (int trial = 0; trial < 24 && !HasFailure(); ++trial) {
    LossCase c(rng, true, trial % 8 == 0 ? 250000 : pick_of(rng, {8192, 16384, 40000}));
    SCOPED_TRACE(testing::Message() << "trial " << trial << ", " << c.describe());
    const LossAnswer want = reference_loss(c.problem);
    Tensor loss(DType::f64, c.loss_shape());
    Tensor log_probs = Tensor::any_layout(c.dtype, c.shape, rng);
    on::cross_entropy(c.logits->view(), c.target->view(), {loss.view()}, c.options());
    EXPECT_TRUE(close_as(DType::f64, loss.values(), want.loss, c.noise(), 2));
    on::cross_entropy(c.logits->view(), c.target->view(),
                      {.log_probs = log_probs.view(), .grad = c.logits->view()}, c.options());
    EXPECT_TRUE(close_as(c.dtype, c.by_row(log_probs), want.log_probs, c.noise(), 1));
    EXPECT_TRUE(gradient_is(c, *c.logits, want));
  }
}

TEST_P(CrossEntropy, BitsDoNotDependOnThreadsLayoutOrTheRestOfTheBatch) {
  Rng rng(8);
  for (const std::int64_t classes : {10, 64, 300, 5000, 50257}) {
    const std::int64_t rows = 200000 / classes;
    Tensor logits(DType::f32, {rows, classes});
    Tensor target(DType::i64, {rows});
    logits.fill([&](auto) { return pick_real(rng, -8, 8); });
    target.fill([&](auto) { return static_cast<double>(pick(rng, 0, classes - 1)); });
    CrossEntropyOptions options{
        .reduction = Reduction::none, .label_smoothing = 0.1, .z_loss = 1e-3};
    Tensor losses(DType::f64, {rows});
    Tensor grad(DType::f32, {rows, classes});
    set_threads(1);
    on::cross_entropy(logits.view(), target.view(), {.loss = losses.view(), .grad = grad.view()},
                      options);
    options.reduction = Reduction::sum;
    const double sum = on::loss_of(logits.view(), target.view(), {}, options);

    Tensor transposed({DType::f32, {rows, classes}, {1, rows}});
    for (const int threads : on_gpu() ? std::vector{1} : std::vector{2, 3, 8}) {
      set_threads(threads);
      EXPECT_EQ(on::loss_of(logits.view(), target.view(), {}, options), sum);
      copy(logits.view(), transposed.view());
      EXPECT_EQ(on::loss_of(transposed.view(), target.view(), {.grad = transposed.view()}, options),
                sum);
      EXPECT_TRUE(identical(transposed.values(), grad.values()));
    }
    for (const std::int64_t n : {std::int64_t{0}, rows / 2, rows - 1}) {
      const ConstView row(static_cast<float*>(logits.view().data) + n * classes, {classes});
      const ConstView label(static_cast<std::int64_t*>(target.view().data) + n, {});
      EXPECT_EQ(on::loss_of(row, label, {}, options), losses.at(n));
    }
  }
}

TEST_P(CrossEntropy, LargeOutputsEqualInPlaceOnes) {
  // So large that a CPU writes round its cache.
  const std::int64_t rows = on_gpu() ? 30 : 1270, classes = 5003;
  std::vector<float> logits(rows * classes), out(logits.size());
  std::vector<std::int32_t> target(rows);
  for (std::size_t i = 0; i < logits.size(); ++i)
    logits[i] = static_cast<float>(i * 7919 % 1009) / 64;
  for (std::int32_t n = 0; n < rows; ++n) target[n] = n % 5 == 0 ? -100 : n * 1021 % 5003;
  const Dims shape{rows, classes};
  for (const auto output : {&CrossEntropyOutputs::grad, &CrossEntropyOutputs::log_probs}) {
    std::vector<float> in_place = logits;
    CrossEntropyOutputs outputs;
    outputs.*output = View(out.data(), shape);
    on::cross_entropy(View(logits.data(), shape), View(target.data(), {rows}), outputs);
    outputs.*output = View(in_place.data(), shape);
    on::cross_entropy(View(in_place.data(), shape), View(target.data(), {rows}), outputs);
    EXPECT_TRUE(out == in_place);
  }
}

}  // namespace
}  // namespace samedice::test
