// Known answers, faults that other libraries have shipped, and bad input.
#include <sys/mman.h>

#include <cfloat>
#include <cmath>

#include "conformance/on_softmax.h"
#include "samedice/cross_entropy.h"
#include "support/expect.h"
#include "support/tensor.h"

namespace samedice::test {
namespace {

SAMEDICE_CONFORMANCE_SUITE(CrossEntropyEdge);

using Values = std::vector<double>;
constexpr double inf = INFINITY;
constexpr double nan = NAN;
// For the CPU's kernel across rows, that along them, several tiles, and several blocks of a GPU.
constexpr std::int64_t class_counts[] = {5, 300, 5000, 20000};

struct Outcome {
  Values loss, grad;
};

Outcome run(const Values& logits, const Values& targets, const CrossEntropyOptions& options = {},
            DType dtype = DType::f32) {
  const auto rows = static_cast<std::int64_t>(targets.size());
  const Dims shape{rows, static_cast<std::int64_t>(logits.size()) / rows};
  Tensor loss(DType::f64, options.reduction == Reduction::none ? Dims{rows} : Dims{});
  Tensor grad(dtype, shape);
  const Tensor x = Tensor::of(dtype, shape, logits);
  const Tensor target = Tensor::of(DType::i64, {rows}, targets);
  std::vector<RowSummary> summaries(rows);
  on::cross_entropy(x.view(), target.view(), {.loss = loss.view(), .grad = grad.view()}, options);

  // Two passes must agree with the one.
  Tensor later(dtype, shape);
  on::cross_entropy(x.view(), target.view(), {.summaries = summaries}, options);
  on::cross_entropy_backward(x.view(), target.view(), {}, later.view(), options, summaries);
  EXPECT_TRUE(close(later.values(), grad.values(), epsilon(dtype) + 2e-6, 1e-7));
  return {loss.values(), grad.values()};
}

testing::AssertionResult six_places(const Values& got, const Values& want) {
  return close(got, want, 0, 1e-6);
}

Values with(Values values, std::int64_t index, double value) {
  values[index] = value;
  return values;
}

TEST_P(CrossEntropyEdge, KnownAnswersWithWeightsAndSmoothing) {
  const Values x{1, 2, 3, 1, 0, -1, 0.5, 0.5, 2};
  const Tensor w = Tensor::of(DType::f32, {3}, {0.2, 0.3, 0.5});
  CrossEntropyOptions options{.weight = w.view(), .label_smoothing = 0.1};
  const Outcome mean = run(x, {2, -100, 0}, options);
  EXPECT_TRUE(six_places(mean.loss, {0.8486555}));
  EXPECT_TRUE(six_places({mean.grad.begin(), mean.grad.begin() + 6},
                         {0.0526402, 0.1546935, -0.2073336, 0, 0, 0}));
  options.reduction = Reduction::none;
  EXPECT_TRUE(six_places(run(x, {2, -100, 0}, options).loss, {0.2203429, 0, 0.3737160}));
  options.reduction = Reduction::sum;
  EXPECT_TRUE(six_places(run(x, {2, -100, 0}, options).loss, {0.5940589}));
}

TEST_P(CrossEntropyEdge, RowsMoreThanTwoBillionElementsApart) {
  if (on_gpu()) return;  // softmax_gpu_test.cc does this in device memory
  constexpr std::int64_t stride = (std::int64_t{1} << 31) + 8;
  constexpr std::size_t bytes = (stride + 100) * sizeof(BFloat16);
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  ASSERT_NE(memory, MAP_FAILED);
  for (const std::int64_t classes : {3, 100}) {
    Tensor dense(DType::bf16, {2, classes});
    dense.fill([](std::int64_t i) { return static_cast<double>(i % 7); });
    const Outcome want = run(dense.values(), {0, 2}, {}, DType::bf16);
    const View far(static_cast<BFloat16*>(memory), {2, classes}, {stride, 1});
    copy(dense.view(), far);
    EXPECT_EQ(cross_entropy(far, Tensor::of(DType::i32, {2}, {0, 2}).view(), {.grad = far}).loss,
              want.loss[0]);
    copy(far, dense.view());
    EXPECT_TRUE(identical(dense.values(), want.grad));
  }
  munmap(memory, bytes);
}

TEST_P(CrossEntropyEdge, EveryTargetIgnored) {
  for (const std::int64_t classes : class_counts) {
    const Values logits = with(Values(classes, 1), 1, nan);
    const Outcome mean = run(logits, {-100}, {.z_loss = 0.1});
    EXPECT_TRUE(identical(mean.loss, {nan}));
    EXPECT_TRUE(identical(mean.grad, Values(classes, 0)));
    EXPECT_TRUE(identical(run(logits, {-100}, {.reduction = Reduction::sum}).loss, {0}));
    EXPECT_TRUE(identical(run(logits, {-100}, {.divisor = 1}).loss, {0}));
  }
}

TEST_P(CrossEntropyEdge, WeightsThatSumToZeroGiveNan) {
  const Tensor w = Tensor::of(DType::f32, {2}, {0, 1});
  const Outcome outcome = run({1, 2}, {0}, {.weight = w.view()});
  EXPECT_TRUE(identical(outcome.loss, {nan}));
  EXPECT_TRUE(identical(outcome.grad, {nan, nan}));
}

TEST_P(CrossEntropyEdge, EmptyTensors) {
  const ConstView logits(nullptr, Layout(DType::f32, {0, 5}));
  const ConstView target(nullptr, Layout(DType::i64, {0}));
  EXPECT_TRUE(std::isnan(on::loss_of(logits, target, {.grad = View(nullptr, logits)})));
  EXPECT_EQ(on::loss_of(logits, target, {}, {.reduction = Reduction::sum}), 0);
  const View no_classes(nullptr, Layout(DType::f32, {1, 0}));
  EXPECT_EQ(on::loss_of(no_classes, Tensor::of(DType::i64, {1}, {-100}).view(),
                        {.grad = no_classes}, {.reduction = Reduction::sum}),
            0);
}

TEST_P(CrossEntropyEdge, SumsAndCountsAreNotHeldInSixteenBits) {
  const auto zeros = [](std::int64_t rows, std::int64_t classes, double smoothing) {
    return run(Values(rows * classes), Values(rows), {.label_smoothing = smoothing}, DType::f16)
        .loss;
  };
  EXPECT_TRUE(six_places(zeros(20000, 100, 0), {std::log(100)}));
  EXPECT_TRUE(six_places(zeros(70000, 2, 0), {std::log(2)}));
  EXPECT_TRUE(six_places(zeros(300000, 2, 0), {std::log(2)}));
  EXPECT_TRUE(six_places(zeros(1, 70000, 0), {std::log(70000)}));
  EXPECT_TRUE(six_places(zeros(1, 32000, 0.1), {std::log(32000)}));
}

TEST_P(CrossEntropyEdge, MaskedClassesGiveNoNan) {
  for (const std::int64_t target : {0, 15, 16, 4095, 4096, 50000, 99999}) {
    const Outcome outcome =
        run(with(Values(100000, -inf), target, 10), {static_cast<double>(target)});
    EXPECT_TRUE(close(outcome.loss, {0}, 0, 0));
    EXPECT_TRUE(close(outcome.grad, Values(100000, 0), 0, 0));
  }
  const Tensor logits = Tensor::of(DType::f32, {2}, {-inf, 0});
  EXPECT_EQ(on::loss_of(logits.view(), Tensor::of(DType::f32, {2}, {0, 1}).view()), 0);
}

TEST_P(CrossEntropyEdge, InfinitiesAndNans) {
  for (const DType dtype : floating_types) {
    for (const std::int64_t classes : class_counts) {
      SCOPED_TRACE(testing::Message() << name_of(dtype) << " " << classes);
      const Values masked = with(Values(classes, 0), classes - 1, -inf);
      EXPECT_EQ(run(masked, {0}, {}, dtype).grad.back(), 0);
      const Outcome smoothed = run(masked, {0}, {.label_smoothing = 0.5}, dtype);
      EXPECT_EQ(smoothed.loss[0], inf);
      EXPECT_TRUE(close({smoothed.grad.back()},
                        {rounded(-0.5 / static_cast<double>(classes), dtype)}, epsilon(dtype), 0));
      const Outcome at_target = run(masked, {static_cast<double>(classes - 1)}, {}, dtype);
      EXPECT_EQ(at_target.loss[0], inf);
      EXPECT_EQ(at_target.grad.back(), -1);

      for (const Values& row : {Values(classes, -inf), with(masked, 1, inf), with(masked, 1, nan),
                                with(Values(classes, -inf), classes - 1, nan),
                                with(with(Values(classes, -inf), 0, 1), classes - 1, nan)}) {
        const Outcome outcome = run(row, {0}, {}, dtype);
        EXPECT_TRUE(identical(outcome.loss, {nan}));
        EXPECT_TRUE(identical(outcome.grad, Values(classes, nan)));
      }
      EXPECT_TRUE(identical(run(with(masked, 1, nan), {0}, {.softcap = 5}, dtype).loss, {nan}));
    }
  }
}

TEST_P(CrossEntropyEdge, AHugeCommonOffsetChangesNothing) {
  for (const std::int64_t classes : class_counts) {
    const Outcome want = run(Values(classes, 0), {1}, {.label_smoothing = 0.1});
    for (const double offset : {1e4, 1e30, -static_cast<double>(FLT_MAX)}) {
      const Outcome got = run(Values(classes, offset), {1}, {.label_smoothing = 0.1});
      EXPECT_TRUE(six_places(got.loss, want.loss));
      EXPECT_TRUE(six_places(got.grad, want.grad));
    }
  }
}

TEST_P(CrossEntropyEdge, SmallProbabilitiesKeepTheirRelativePrecision) {
  Values logits(4001);
  for (std::size_t i = 0; i < logits.size(); ++i) logits[i] = -static_cast<double>(i) / 64;
  double sum = 0;
  for (const double x : logits) sum += std::exp(x);
  Values want;
  for (const double x : logits) want.push_back(std::exp(x) / sum - (x == 0 ? 1 : 0));
  EXPECT_TRUE(close(run(logits, {0}).grad, want, 1.5e-6, 0));
}

TEST_P(CrossEntropyEdge, SmoothingUsesTheWholeVocabularyAndNeverUnderflows) {
  const Tensor target = Tensor::of(DType::i64, {}, {3});
  for (const std::int64_t cut : {2, 3}) {
    // The second slice has two columns of padding, which hold poison.
    Tensor first(DType::f32, {cut});
    Tensor second(DType::f32, {6 - cut});
    for (std::int64_t c = 0; c < 4; ++c)
      (c < cut ? first : second).set(c < cut ? c : c - cut, static_cast<double>(c));
    const CrossEntropyOptions a{.label_smoothing = 0.1, .slice = ClassSlice{0, 4}};
    const CrossEntropyOptions b{.label_smoothing = 0.1, .slice = ClassSlice{cut, 4}};
    RowSummary left, right;
    on::cross_entropy_summarize(first.view(), target.view(), {&left, 1}, a);
    on::cross_entropy_summarize(second.view(), target.view(), {&right, 1}, b);
    const RowSummary whole = merge(left, right);
    double loss = 0;
    on::cross_entropy_from_summaries({&whole, 1}, target.view(), 4, {View(&loss, {})}, a);
    EXPECT_NEAR(loss, 0.590190, 1e-6);
    on::cross_entropy_backward(first.view(), target.view(), {}, first.view(), a, {&whole, 1});
    on::cross_entropy_backward(second.view(), target.view(), {}, second.view(), b, {&whole, 1});
    Values joined = first.values();
    for (const double value : second.values()) joined.push_back(value);
    EXPECT_TRUE(six_places(joined, {0.007059, 0.062144, 0.211883, -0.281086, 0, 0}));
  }
  EXPECT_TRUE(six_places(run({0, -200}, {0}, {.label_smoothing = 0.1}).loss, {10}));
}

TEST_P(CrossEntropyEdge, MicroBatchesAddUpToTheStep) {
  const Tensor all = Tensor::of(DType::i64, {4}, {0, 0, 0, 0});
  for (const CrossEntropyOptions& options :
       {CrossEntropyOptions{.divisor = 4},
        CrossEntropyOptions{.totals = on::cross_entropy_totals(all.view(), 2)}}) {
    EXPECT_NEAR(
        run({0, 0}, {0}, options).loss[0] + run({0, 2, 0, 2, 0, 2}, {0, 0, 0}, options).loss[0],
        1.768483, 1e-6);
  }
}

TEST_P(CrossEntropyEdge, ASoftCapDoesNotRevivePadding) {
  for (const std::int64_t edge : {4, 8, 16, 32, 64, 128, 256, 512, 4096}) {
    for (const std::int64_t classes : {edge - 1, edge, edge + 1}) {
      EXPECT_TRUE(
          six_places(run(Values(classes, 0), {0}, {.softcap = 1}).loss, {std::log(classes)}));
      // A real minus infinity does become -softcap, with no gradient.
      const Outcome masked = run(with(Values(classes, 0), 1, -inf), {0}, {.softcap = 1});
      EXPECT_TRUE(six_places({masked.loss[0], masked.grad[1]},
                             {std::log(static_cast<double>(classes) - 1 + std::exp(-1)), 0}));
    }
  }
}

TEST_P(CrossEntropyEdge, ABadTargetCanBeMadeNanInstead) {
  for (const std::int64_t classes : class_counts) {
    const Outcome outcome = run(Values(2 * classes, 0), {static_cast<double>(classes), 0},
                                {.reduction = Reduction::none, .bad_target_is_nan = true});
    EXPECT_TRUE(six_places(outcome.loss, {nan, std::log(classes)}));
    EXPECT_TRUE(
        identical({outcome.grad.begin(), outcome.grad.begin() + classes}, Values(classes, nan)));
    EXPECT_FALSE(std::isnan(outcome.grad.back()));
  }
}

TEST_P(CrossEntropyEdge, TotalsOfManyRows) {
  Tensor target(DType::i32, {40001});
  target.fill([](std::int64_t n) { return n % 4 == 3 ? -100 : static_cast<double>(n % 2); });
  const Tensor weight = Tensor::of(DType::f16, {2}, {1, 0.5});
  const TargetTotals totals = on::cross_entropy_totals(target.view(), 2, {.weight = weight.view()});
  EXPECT_TRUE(identical({totals.weight, totals.count}, {25001, 30001}));
}

TEST(CrossEntropyInput, TheFirstBadTargetOfManyRowsIsNamed) {
  set_threads(2);
  const Tensor target =
      Tensor::of(DType::i32, {40000}, with(with(Values(40000, 1), 20001, 7), 39000, -5));
  EXPECT_TRUE(refuses([&] { cross_entropy_totals(target.view(), 2); }, Error::Kind::index,
                      {"target is 7 in row 20001"}));
  const Tensor weight = Tensor::of(DType::f32, {2}, {1, 0.5});
  const TargetTotals totals =
      cross_entropy_totals(target.view(), 2, {.weight = weight.view(), .bad_target_is_nan = true});
  EXPECT_TRUE(identical({totals.weight, totals.count}, {19999, 39998}));
}

TEST(CrossEntropyInput, IsRefusedWithNothingWritten) {
  Tensor logits = Tensor::of(DType::f32, {2, 3}, {1, 2, 3, 4, 5, 6});
  const Tensor target = Tensor::of(DType::i64, {2}, {0, 1});
  Tensor loss(DType::f32, {});
  Tensor grad(DType::f32, {2, 3});
  const CrossEntropyOutputs outputs{.loss = loss.view(), .grad = grad.view()};
  const auto value = Error::Kind::value;
  const auto type = Error::Kind::type;

  const auto labels = [&](const Tensor& bad) {
    return [&, bad] { cross_entropy(logits.view(), bad.view(), outputs); };
  };
  EXPECT_TRUE(refuses(labels(Tensor::of(DType::i64, {2}, {0, -1})), Error::Kind::index,
                      {"target is -1 in row 1", "[0, 3)"}));
  EXPECT_TRUE(refuses(labels(Tensor::of(DType::i32, {2}, {3, 0})), Error::Kind::index,
                      {"target is 3 in row 0"}));
  EXPECT_TRUE(
      refuses(labels(Tensor::of(DType::u8, {2}, {156, 0})), Error::Kind::index, {"target is 156"}));
  EXPECT_TRUE(refuses(labels(Tensor::of(DType::i64, {2}, {0x1p32, 0})), Error::Kind::index,
                      {"4294967296"}));
  EXPECT_TRUE(refuses(labels(Tensor(DType::i64, {3})), value, {"target has shape [3]", "[2]"}));
  EXPECT_TRUE(refuses(labels(Tensor(DType::f32, {2})), type, {"target has type float32"}));
  EXPECT_TRUE(refuses(labels(Tensor(DType::u32, {2})), type, {"target has type uint32"}));

  const auto given = [&](const CrossEntropyOptions& options) {
    return [&, options] { cross_entropy(logits.view(), target.view(), outputs, options); };
  };
  const Tensor two = Tensor::of(DType::f32, {2}, {1, 1});
  EXPECT_TRUE(refuses(given({.weight = two.view()}), value, {"weight has shape [2]", "[3]"}));
  EXPECT_TRUE(refuses(given({.reduction = Reduction::none}), value, {"loss has shape []", "[2]"}));
  EXPECT_TRUE(
      refuses(given({.label_smoothing = -0.1}), value, {"label_smoothing is -0.1", "[0, 1]"}));
  EXPECT_TRUE(refuses(given({.label_smoothing = nan}), value, {"label_smoothing is nan"}));
  EXPECT_TRUE(refuses(given({.z_loss = -1}), value, {"z_loss is -1"}));
  EXPECT_TRUE(refuses(given({.logit_scale = 0}), value, {"logit_scale is 0"}));
  EXPECT_TRUE(refuses(given({.softcap = 0}), value, {"softcap is 0"}));
  EXPECT_TRUE(refuses(given({.divisor = 0}), value, {"divisor is 0"}));
  EXPECT_TRUE(refuses(given({.class_axis = 2}), value, {"class_axis is 2"}));
  EXPECT_TRUE(refuses(given({.slice = ClassSlice{0, 5}}), value, {"3 of 5 classes"}));

  const auto into = [&](const CrossEntropyOutputs& bad) {
    return [&, bad] { cross_entropy(logits.view(), target.view(), bad); };
  };
  auto* const first = static_cast<float*>(logits.view().data);
  EXPECT_TRUE(
      refuses(into({.grad = View(first + 1, {2, 3})}), value, {"grad partly overlaps logits"}));
  EXPECT_TRUE(
      refuses(into({.grad = View(first, {2, 3}, {1, 2})}), value, {"grad partly overlaps logits"}));
  EXPECT_TRUE(refuses(into({.loss = View(first, {})}), value, {"loss overlaps logits"}));
  EXPECT_TRUE(refuses(into({.log_probs = grad.view(), .grad = grad.view()}), value,
                      {"grad overlaps log_probs"}));
  EXPECT_TRUE(refuses(into({.grad = View(grad.view().data, {DType::f16, {2, 3}})}), type,
                      {"grad has type float16"}));

  std::vector<RowSummary> one(1);
  EXPECT_TRUE(refuses([&] { cross_entropy_summarize(logits.view(), target.view(), one); }, value,
                      {"summaries has 1"}));
  EXPECT_TRUE(refuses([&] { cross_entropy_from_summaries({}, target.view(), 3); }, value,
                      {"summaries has 0"}));
  EXPECT_TRUE(refuses(
      [&] { cross_entropy_backward(logits.view(), target.view(), {two.view()}, grad.view()); },
      value, {"upstream.loss has shape [2]"}));
  EXPECT_TRUE(refuses(
      [&] {
        cross_entropy_backward_from_log_probs(logits.view(), {}, target.view(), {}, grad.view(),
                                              {.z_loss = 0.1});
      },
      value, {"lse is absent"}));

  given({.check_only = true})();
  EXPECT_TRUE(loss.untouched() && grad.untouched());
  EXPECT_TRUE(identical(logits.values(), {1, 2, 3, 4, 5, 6}));
}

}  // namespace
}  // namespace samedice::test
