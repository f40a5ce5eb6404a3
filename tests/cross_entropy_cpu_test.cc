// The CPU's shortcuts: streamed and deferred stores, 16-bit maxima and rounding, its own exp and
// tanh.
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "samedice/cross_entropy.h"
#include "support/expect.h"
#include "support/reference_loss.h"
#include "support/tensor.h"

namespace samedice::test {
namespace {

SAMEDICE_ISA_SUITE(CrossEntropyCpu);

std::vector<double> gradient(const Tensor& logits, const CrossEntropyOptions& options = {},
                             const std::optional<ConstView>& upstream = {}) {
  const Dims& shape = logits.layout().shape;
  Tensor target(DType::i64, {shape[0]});
  target.fill([&](std::int64_t n) { return static_cast<double>(n * 37 % shape[1]); });
  Tensor grad(logits.layout().dtype, shape);
  cross_entropy_backward(logits.view(), target.view(), {upstream}, grad.view(), options);
  return grad.values();
}

TEST_P(CrossEntropyCpu, StreamedGradientsEqualCachedOnes) {
  if (GetParam() == Isa::plain) GTEST_SKIP() << "it never streams";
  struct Case {
    DType dtype;
    Dims shape;
    int class_axis;
  };
  Rng rng(1);
  for (const Case& c : {Case{DType::bf16, {5, 4397}, 1}, Case{DType::f64, {21, 301}, 1},
                        Case{DType::f64, {19, 256}, 0}, Case{DType::bf16, {260, 128}, 0},
                        Case{DType::bf16, {257, 301}, 0}, Case{DType::f32, {258, 288}, 0}}) {
    SCOPED_TRACE(to_string(c.shape));
    const std::int64_t rows = c.shape[1 - c.class_axis];
    Tensor logits(c.dtype, c.shape);
    Tensor target(DType::i64, {rows});
    Tensor want(c.dtype, c.shape);
    logits.fill([&](auto) { return pick_real(rng, -8, 8); });
    target.fill([&](std::int64_t n) {
      return n % 5 == 3 ? -100 : static_cast<double>(pick(rng, 0, c.shape[c.class_axis] - 1));
    });
    const CrossEntropyOptions options{.reduction = Reduction::sum, .class_axis = c.class_axis - 2};
    cross_entropy(logits.view(), target.view(), {.grad = want.view()}, options);

    // The same problem, repeated until its gradient is too large for the cache.
    const std::int64_t bytes = logits.size() * size_of(c.dtype);
    const std::int64_t copies = (13 << 20) / bytes;
    const Dims shape{copies, c.shape[0], c.shape[1]};
    std::vector<char> memory(copies * bytes + 64, -1);
    char* const out = memory.data() + -reinterpret_cast<std::uintptr_t>(memory.data()) % 64;
    cross_entropy(ConstView(logits.view().data, {c.dtype, shape, {0, c.shape[1], 1}}),
                  ConstView(target.view().data, {DType::i64, {copies, rows}, {0, 1}}),
                  {.grad = View(out, {c.dtype, shape})}, options);
    for (std::int64_t k = 0; k < copies; ++k) {
      ASSERT_EQ(std::memcmp(out + k * bytes, want.view().data, bytes), 0) << "copy " << k;
    }
  }
}

// Contiguous rows of few classes have kernels of their own, which transposed ones do not take.
TEST_P(CrossEntropyCpu, NarrowRowsMatchTheReferenceAndTheirTransposes) {
  Rng rng(2);
  for (int trial = 0; trial < 160 && !HasFailure(); ++trial) {
    const DType dtype = trial % 5 == 0 ? DType::f64 : DType::f32;
    const std::int64_t classes = 2 + trial % 16, rows = pick_of(rng, {16, 48, 128, 300, 1040});
    const bool odd_rows = trial % 3 == 0;  // NaN losses, which would hide the others
    SCOPED_TRACE(testing::Message() << "trial " << trial << ", " << rows << " x " << classes);
    Tensor logits(Layout(dtype, {rows, classes}), trial % 2);
    Tensor target(coin(rng) ? DType::i64 : DType::i32, {rows});
    logits.fill([&](auto) {
      const bool odd = odd_rows && pick(rng, 0, 3) == 0;
      return odd ? pick_of<double>(rng, {-HUGE_VAL, -HUGE_VAL, HUGE_VAL, NAN, -200})
                 : pick_real(rng, -8, 8);
    });
    const std::int64_t lowest = odd_rows ? -2 : pick(rng, -1, 0);
    target.fill([&](auto) { return static_cast<double>(pick(rng, lowest, classes - 1)); });
    const double upstream = coin(rng) ? 1 : pick_real(rng, -2, 2);
    const CrossEntropyOptions options{.ignore_index = -1,
                                      .reduction = coin(rng) ? Reduction::mean : Reduction::sum,
                                      .bad_target_is_nan = true};

    const auto results = [&](const Dims& strides) {
      Tensor in_place({dtype, {rows, classes}, strides}), grad(in_place.layout());
      copy(logits.view(), in_place.view());
      const ConstView input = strides[1] == 1 ? logits.view() : in_place.view();
      cross_entropy_backward(input, target.view(), {ConstView(&upstream, {})}, grad.view(),
                             options);
      EXPECT_TRUE(grad.gaps_untouched());
      const double alone = cross_entropy(input, target.view(), {}, options).loss;
      const double loss =
          cross_entropy(in_place.view(), target.view(), {.grad = in_place.view()}, options).loss;
      return std::array{std::vector{alone}, std::vector{loss}, grad.values(), in_place.values()};
    };
    const auto got = results({classes, 1}), transposed = results({1, rows});
    for (std::size_t k = 0; k < got.size(); ++k) EXPECT_TRUE(identical(got[k], transposed[k])) << k;
    if (odd_rows) continue;
    const LossAnswer want = reference_loss(
        {rows, classes, logits.values(), target.values(), {}, {}, {upstream}, {}, options});
    const double noise = 8 * epsilon(dtype);
    EXPECT_TRUE(close(got[1], want.loss, noise, 0));
    EXPECT_TRUE(close(got[2], want.grad, noise, noise * want.grad_scale));
  }
}

// Long rows that lie side by side have kernels of their own. The sizes fall on both sides of a
// vector, a tile of classes and a slab of rows.
TEST_P(CrossEntropyCpu, ImagesMatchTheReferenceAndContiguousRows) {
  const Dims shapes[] = {{1, 64, 257},  {3, 79, 320},  {1, 1025, 259}, {2, 530, 271},
                         {1, 63, 4096}, {1, 67, 8200}, {5, 65, 383}};
  Rng rng(3);
  for (int trial = 0; trial < 21 && !HasFailure(); ++trial) {
    const DType dtype = floating_types[trial % 3];
    const Dims& shape = shapes[trial % 7];
    const std::int64_t area = shape[1], classes = shape[2], rows = shape[0] * area;
    const bool odd_rows = trial % 4 == 3;  // NaN losses, which would hide the others
    SCOPED_TRACE(testing::Message() << "trial " << trial << ", " << to_string(shape));
    Tensor logits(dtype, shape), target(DType::i64, {shape[0], area});
    Tensor upstream(DType::f32, target.layout().shape);
    logits.fill([&](std::int64_t i) {
      if (odd_rows && i / classes % 7 == 1 && i % classes < 4100) return -HUGE_VAL;
      const bool odd = odd_rows && pick(rng, 0, 3 * classes) == 0;
      return odd ? pick_of<double>(rng, {-HUGE_VAL, HUGE_VAL, NAN}) : pick_real(rng, -8, 8);
    });
    target.fill([&](std::int64_t n) {
      if (n % 9 == 4) return odd_rows && coin(rng) ? -2.0 : -100.0;
      return static_cast<double>(n % 9 == 0 ? classes - 1 : pick(rng, 0, classes - 1));
    });
    upstream.fill([&](auto) { return pick_real(rng, -2, 2); });
    const CrossEntropyOptions options{.reduction = Reduction::none,
                                      .label_smoothing = coin(rng) ? 0.1 : 0,
                                      .z_loss = coin(rng) ? 1e-3 : 0,
                                      .logit_scale = coin(rng) ? 0.5 : 1,
                                      .bad_target_is_nan = true};
    set_threads(1 + trial % 2);

    const auto results = [&](const Dims& strides, const Dims& grad_strides) {
      Tensor input({dtype, shape, strides}), grad({dtype, shape, grad_strides}, trial % 2);
      Tensor loss(DType::f64, target.layout().shape), lse = loss;
      std::vector<RowSummary> summaries(rows);
      copy(logits.view(), input.view());
      cross_entropy(input.view(), target.view(),
                    {.loss = loss.view(), .lse = lse.view(), .summaries = summaries}, options);
      cross_entropy_backward(input.view(), target.view(), {upstream.view()}, grad.view(), options);
      EXPECT_TRUE(grad.gaps_untouched());
      cross_entropy_backward(input.view(), target.view(), {upstream.view()}, input.view(), options,
                             summaries);
      EXPECT_TRUE(input.gaps_untouched());
      return std::array{loss.values(), lse.values(), grad.values(), input.values()};
    };
    const Dims dense{classes * area, 1, area}, padded{classes * (area + 3), 1, area + 3};
    // Images that follow each other within a class make one run of rows.
    const auto got = results(coin(rng) ? dense : Dims{area, 1, rows}, coin(rng) ? dense : padded);
    const auto contiguous = results(logits.layout().strides, logits.layout().strides);
    for (std::size_t k = 0; k < got.size(); ++k) EXPECT_TRUE(identical(got[k], contiguous[k])) << k;
    if (odd_rows) continue;
    const LossAnswer want = reference_loss(
        {rows, classes, logits.values(), target.values(), {}, {}, upstream.values(), {}, options});
    EXPECT_TRUE(close(got[0], want.loss, 1e-6, 2e-6));
    for (const int k : {2, 3}) {
      EXPECT_TRUE(close(got[k], want.grad, epsilon(dtype) / 2 + 1e-6,
                        1e-6 * want.grad_scale + (dtype == DType::f16 ? 0x1p-25 : 0)));
    }
  }
}

// All but the last block of rows are written while the next is summed.
TEST_P(CrossEntropyCpu, LogProbabilitiesOfABatchAreThoseOfItsRows) {
  Rng rng(4);
  for (const DType dtype : floating_types) {
    for (const std::int64_t classes : {300, 4095, 4097, 17000}) {
      const std::int64_t rows = 3 + 40000 / classes;
      Tensor logits(dtype, {rows, classes}), target(DType::i64, {rows});
      Tensor batch(logits.layout(), 1), singly(logits.layout());
      logits.fill([&](std::int64_t i) { return i == classes + 5 ? NAN : pick_real(rng, -8, 8); });
      target.fill([](std::int64_t n) { return n % 3 == 0 ? -100 : 1; });
      cross_entropy(logits.view(), target.view(), {.log_probs = batch.view()});
      for (std::int64_t n = 0; n < rows; ++n) {
        const auto row = [&](Tensor& tensor) {
          return View(static_cast<char*>(tensor.view().data) + n * classes * size_of(dtype),
                      {dtype, {classes}});
        };
        const std::int64_t first = 0;
        cross_entropy(row(logits), ConstView(&first, {}), {.log_probs = row(singly)});
      }
      EXPECT_TRUE(identical(batch.values(), singly.values())) << name_of(dtype) << " " << classes;
      EXPECT_TRUE(batch.gaps_untouched());
    }
  }
}

TEST_P(CrossEntropyCpu, SixteenBitGradientsAreTheRoundedWideOnes) {
  // Over 512 equal logits, a gradient is the upstream one over 512: ties, subnormals and NaNs with
  // every bit set. There are enough rows for most gradients to wait for the next block.
  constexpr std::uint32_t bits[] = {0x3F808000, 0x3F818000, 0xBF808001, 0x3F817FFF,
                                    0x3F801000, 0x3F803000, 0x02818000, 0x7FFFFFFF,
                                    0xFFFFFFFF, 0x7F7FFFFF, 0x7F800000};
  std::vector<float> upstream(132);
  for (std::size_t n = 0; n < upstream.size(); ++n)
    upstream[n] = std::bit_cast<float>(bits[n % std::size(bits)]);
  const auto of = [&](DType dtype) {
    Tensor logits(dtype, {132, 512});
    return gradient(logits.fill([](auto) { return 1; }), {.reduction = Reduction::none},
                    View(upstream.data(), {132}));
  };
  set_threads(1);
  for (const DType dtype : {DType::bf16, DType::f16}) {
    std::vector<double> want = of(DType::f32);
    for (double& value : want) value = rounded(value, dtype);
    EXPECT_TRUE(identical(of(dtype), want)) << name_of(dtype);
  }
}

TEST_P(CrossEntropyCpu, TheMaximumOfNegativeSixteenBitLogitsIsFound) {
  for (const DType dtype : {DType::bf16, DType::f16}) {
    for (const double peak : {-512.0, -0.0, 0.5}) {
      // Row n peaks at class n. Against any other shift, its exponentials overflow or vanish.
      Tensor logits(dtype, {300, 300});
      logits.fill([&](std::int64_t i) {
        return i % 301 == 0 ? peak : i % 3 == 0 ? -HUGE_VAL : -1024;
      });
      Tensor target(DType::i64, {300});
      target.fill([](std::int64_t n) { return static_cast<double>(n); });
      EXPECT_EQ(cross_entropy(logits.view(), target.view()).loss, 0)
          << name_of(dtype) << " " << peak;
    }
  }
}

TEST_P(CrossEntropyCpu, SmallProbabilitiesKeepTheirRelativePrecisionInF64) {
  for (const std::int64_t classes : {100, 5000}) {
    Tensor logits(DType::f64, {1, classes});
    logits.fill([&](std::int64_t c) {
      return -690.0 * static_cast<double>(c) / static_cast<double>(classes);
    });
    const std::vector<double> grad = gradient(logits);
    for (std::int64_t c = 2; c < classes; ++c) {
      ASSERT_NEAR(grad[c] / grad[1] * std::exp(logits.at(1)) / std::exp(logits.at(c)), 1, 2e-15)
          << c;
    }
  }
}

TEST_P(CrossEntropyCpu, ExponentialsArePreciseUntilTheyUnderflow) {
  // With a maximum of 0 and a sum of 1, the gradient is the exponential.
  constexpr std::int64_t classes = 4096;
  Tensor logits(DType::f32, {1, classes}), grad(logits.layout());
  logits.fill([](std::int64_t c) { return -static_cast<double>(c) / 41; });
  const std::int64_t target = 0;
  const RowSummary unit[] = {{.max = 0, .sum_exp = 1}};
  cross_entropy_backward(logits.view(), ConstView(&target, {1}), {}, grad.view(), {}, unit);
  for (std::int64_t c = 1; c < classes; ++c) {
    const double x = logits.at(c), want = std::exp(x);
    // The rounding of log2(e) adds to the error in proportion to x.
    const double error = (3e-7 - 1.4e-8 * x) * want + 0x1p-149;
    ASSERT_LE(grad.at(c), want + error) << x;
    ASSERT_GE(grad.at(c), x < -87 ? 0 : want - error) << x;
  }
}

TEST_P(CrossEntropyCpu, TheSoftCapIsPreciseAtEveryMagnitude) {
  // The log-sum-exp of a row of one class is its capped logit.
  Tensor logits(DType::f32, {4000, 1});
  logits.fill([](std::int64_t n) {
    return (n % 2 == 0 ? 1 : -1) * std::exp(static_cast<double>(n) / 200 - 15);
  });
  Tensor target(DType::i64, {4000});
  Tensor lse(DType::f64, {4000});
  cross_entropy(logits.view(), target.fill([](auto) { return 0; }).view(), {.lse = lse.view()},
                {.softcap = 2});
  std::vector<double> want = logits.values();
  for (double& value : want) value = 2 * std::tanh(value / 2);
  EXPECT_TRUE(close(lse.values(), want, 2e-7, 0));
}

TEST(SlicePadding, GetsAZeroGradientAlongAStridedClassAxis) {
  for (const std::int64_t real_classes : {0, 1, 2}) {
    // Three columns of two rows, with the classes outermost.
    const float logits[6] = {};
    const std::int64_t target[2] = {0, 0};
    const RowSummary merged[2] = {{.max = 0, .sum_exp = 4}, {.max = 0, .sum_exp = 4}};
    std::vector<float> grad(6, 9);
    const CrossEntropyOptions options{
        .reduction = Reduction::sum, .class_axis = 0, .slice = ClassSlice{2, 2 + real_classes}};
    cross_entropy_backward({logits, {3, 2}}, {target, {2}}, {}, {grad.data(), {3, 2}}, options,
                           merged);
    for (int i = 0; i < 6; ++i) EXPECT_FLOAT_EQ(grad[i], i < 2 * real_classes ? 0.25F : 0) << i;
  }
}

}  // namespace
}  // namespace samedice::test
