#include "samedice/softmax_dropout.h"

#include <algorithm>
#include <cmath>

#include "conformance/back_end.h"
#include "samedice/dropout.h"
#include "support/expect.h"
#include "support/reference_philox.h"
#include "support/tensor.h"

namespace samedice::test {
namespace {

SAMEDICE_CONFORMANCE_SUITE(SoftmaxDropout);

using Kernel = AttentionKernel;

void forward(ConstView scores, View weights, std::span<RowSummary> summaries,
             SoftmaxDropoutOptions options) {
  Staging(scores, weights, summaries, options.mask)
      .run(
          options.cuda, [&] { softmax_dropout(scores, weights, summaries, options); },
          dropout_mask_bytes(scores.shape));
}

void backward(View scores, View grad, std::span<const RowSummary> summaries,
              SoftmaxDropoutOptions options) {
  Staging(scores, grad, summaries, options.mask)
      .run(
          options.cuda, [&] { softmax_dropout_backward(scores, grad, summaries, options); },
          dropout_mask_bytes(scores.shape));
}

// A block of [batch, heads, queries, keys], with every option drawn at random.
struct Case {
  explicit Case(Rng& rng)
      : dtype(coin(rng) ? DType::f32 : DType::f64),
        keys(pick_of(rng, {1, 3, 8, 15, 16, 17, 31, 32, 33, 63, 64, 65, 130, 517})),
        shape{pick(rng, 1, 2), pick(rng, 1, 3), pick(rng, 1, keys > 100 ? 9 : 21), keys},
        scores(rows(rng)),
        grad(rows(rng)) {
    options = {.p = pick_of(rng, {0.0, 0.1, 0.1, 0.6, 1.0}),
               .scale = pick_of(rng, {1.0, 0.125, -2.0}),
               .seed = rng(),
               .offset = pick_of<std::uint64_t>(rng, {0, rng() >> 3 << 2, (1ULL << 32) - 8}),
               .profile = Profile::named(pick_of(rng, {"portable", "cuda-1x256@2.16"})),
               .kernel = pick_of(rng, {Kernel::math, Kernel::flash, Kernel::efficient})};
    if (coin(rng)) options.weights_dtype = DType::bf16;
    if (coin(rng)) options.diagonal = pick(rng, -8, keys);
    for (int axis = 0; axis < 4; ++axis) {
      shard.origin.push_back(axis == 3 ? 0 : pick(rng, 0, axis == 2 ? 20 : 1));
      shard.global_shape.push_back(shard.origin[axis] + shape[axis] + pick(rng, 0, 2));
    }
    options.shard = shard;
    scores.fill([&](std::int64_t) { return pick_real(rng, -4, 4); });
    grad.fill([&](std::int64_t) { return pick_real(rng, -1, 1); });
    if (coin(rng)) return;
    const DType type = coin(rng) ? DType::u8 : pick_floating(rng);
    mask = (coin(rng) ? Tensor::any_input(type, shape, rng) : Tensor(type, shape));
    mask->fill([&](std::int64_t i) {
      const bool hidden = i / keys % 5 == 4 || coin(rng);
      return type == DType::u8 ? (hidden ? 0 : 200) : hidden ? -HUGE_VAL : pick_real(rng, -2, 2);
    });
    options.mask = mask->view();
  }

  Tensor rows(Rng& rng) const {
    const std::int64_t pitch = keys + pick(rng, 0, 3);
    return Tensor(Layout(dtype, shape, {pitch, shape[0] * shape[2] * pitch, shape[0] * pitch, 1}),
                  pick(rng, 0, 3));
  }

  // What dropout multiplies each weight by.
  std::vector<double> factors() const {
    const DType type = options.weights_dtype.value_or(dtype);
    const auto p = static_cast<float>(options.p);
    Tensor ones(type, shape), out(DType::f64, shape);
    if (p == 0 || p == 1) return out.fill([=](std::int64_t) { return 1 - p; }).values();
    if (options.kernel == Kernel::math) {
      ones.fill([](std::int64_t) { return 1; });
      dropout(ones.view(), out.view(),
              {options.p, options.seed, options.offset, options.profile, shard});
      return out.values();
    }
    const Dims& whole = shard.global_shape;
    out.fill([&](std::int64_t i) -> double {
      Dims at = index_of(i, shape);
      for (int axis = 0; axis < 4; ++axis) at[axis] += shard.origin[axis];
      const std::uint64_t head = at[0] * whole[1] + at[1], r = at[2], c = at[3];
      if (options.kernel == Kernel::flash) {
        const std::uint64_t low = options.offset + 32 * head + 4 * (r % 8) + c % 8 / 2;
        const std::uint32_t word =
            reference_philox(options.seed, low, r / 16 + (c / 32 << 32), 7)[c % 32 / 8];
        const std::uint32_t byte = word >> 8 * (2 * (r % 16 / 8) + c % 2) & 0xFF;
        return byte <= std::floor(double{1 - p} * 255) ? 1 / (1 - p) : 0;
      }
      const std::uint64_t place = (head * whole[2] + r) * whole[3] + c;
      const std::uint32_t word =
          reference_philox(options.seed, options.offset / 4 + place / 4, 0)[place % 4];
      return static_cast<float>(word) * 0x1p-32f + 0x1p-33f > p
                 ? rounded(rounded(1 / (1 - double{p}), DType::f32), type)
                 : 0;
    });
    return out.values();
  }

  std::vector<double> probabilities() const {
    std::vector<double> e(scores.size());
    for (std::int64_t first = 0; first < scores.size(); first += keys) {
      const std::int64_t query = shard.origin[2] + first / keys % shape[2];
      double sum = 0;
      for (std::int64_t k = 0, i = first; k < keys; ++k, ++i) {
        double added = mask ? mask->at(i) : 0;
        if (mask && mask->layout().dtype == DType::u8) added = added == 0 ? -HUGE_VAL : 0;
        if (k > query + options.diagonal.value_or(keys)) added = -HUGE_VAL;
        sum += e[i] = std::exp(scores.at(i) * options.scale + added);
      }
      for (std::int64_t k = 0; k < keys && sum > 0; ++k) e[first + k] /= sum;
    }
    return e;
  }

  DType dtype;
  std::int64_t keys;
  Dims shape;
  Tensor scores, grad;
  std::optional<Tensor> mask;
  Shard shard;
  SoftmaxDropoutOptions options;
};

TEST_P(SoftmaxDropout, BothPassesFollowTheFormulas) {
  Rng rng(1);
  for (int trial = 0; trial < 200; ++trial) {
    Case c(rng);
    const std::vector<double> probabilities = c.probabilities(), factors = c.factors();
    std::vector<double> weights(factors.size()), gradient(factors.size());
    for (std::int64_t first = 0; first < c.scores.size(); first += c.keys) {
      double mean = 0;
      for (std::int64_t i = first; i < first + c.keys; ++i) {
        mean += (weights[i] = probabilities[i] * factors[i]) * c.grad.at(i);
      }
      for (std::int64_t i = first; i < first + c.keys; ++i) {
        gradient[i] = c.options.scale * (weights[i] * c.grad.at(i) - probabilities[i] * mean);
      }
    }
    const double tolerance = c.dtype == DType::f32 ? 4e-6 : 1e-14;

    std::vector<RowSummary> summaries(c.scores.size() / c.keys);
    Tensor out = coin(rng) ? c.scores : c.rows(rng);
    forward(out.untouched() ? c.scores.view() : out.view(), out.view(), summaries, c.options);
    ASSERT_TRUE(close(out.values(), weights, tolerance, 0)) << trial;
    backward(c.scores.view(), c.grad.view(), summaries, c.options);
    ASSERT_TRUE(close(c.scores.values(), weights, tolerance, 0)) << trial;
    ASSERT_TRUE(close(c.grad.values(), gradient, tolerance, tolerance)) << trial;
    ASSERT_TRUE(out.gaps_untouched() && c.scores.gaps_untouched() && c.grad.gaps_untouched());
  }
}

TEST_P(SoftmaxDropout, HugeAndBadScores) {
  Tensor scores = Tensor::of(DType::f32, {3, 2}, {-3e38, -3e38, NAN, 1, HUGE_VAL, 1});
  Tensor grad = Tensor::of(DType::f32, {3, 2}, {1, 0, 1, 0, 1, 0}), out(DType::f32, {3, 2});
  std::vector<RowSummary> summaries(3);
  forward(scores.view(), out.view(), summaries, {});
  EXPECT_TRUE(identical(out.values(), {0.5, 0.5, NAN, NAN, NAN, NAN}));
  backward(scores.view(), grad.view(), summaries, {});
  EXPECT_TRUE(identical(grad.values(), {0.25, -0.25, NAN, NAN, NAN, NAN}));
}

TEST_P(SoftmaxDropout, TheOffsetsIncrements) {
  const Layout scores(DType::f32, {2, 3, 5, 7});
  EXPECT_EQ(softmax_dropout_increment(scores, {.p = 0.1}), 1);
  EXPECT_EQ(softmax_dropout_increment(scores, {.p = 0.1, .profile = Profile::named("t4")}), 4);
  EXPECT_EQ(softmax_dropout_increment(scores, {.p = 0.1, .kernel = Kernel::flash}), 192);
  EXPECT_EQ(softmax_dropout_increment(scores, {.p = 0.1, .kernel = Kernel::efficient}), 212);
  EXPECT_EQ(softmax_dropout_increment(scores, {.kernel = Kernel::flash}), 0);
}

TEST_P(SoftmaxDropout, BadArgumentsAreRefused) {
  const Tensor scores = Tensor::of(DType::f32, {2, 2}, {1, 2, 3, 4}), mask(DType::u8, {3});
  Tensor out(DType::f32, {2, 2}), turned(Layout(DType::f32, {2, 2}, {1, 2})),
      half(DType::f16, {2, 2});
  std::vector<RowSummary> one(1);
  const auto with = [&](Tensor& weights, const SoftmaxDropoutOptions& options) {
    return [&, options] { forward(scores.view(), weights.view(), {}, options); };
  };
  constexpr auto value = Error::Kind::value;
  EXPECT_TRUE(refuses(with(out, {.p = 2}), value, {"p is 2"}));
  EXPECT_TRUE(refuses(with(out, {.scale = NAN}), value, {"scale is"}));
  EXPECT_TRUE(refuses(with(out, {.mask = mask.view()}), value, {"mask has shape [3]"}));
  EXPECT_TRUE(refuses(with(out, {.offset = 1, .kernel = Kernel::flash}), value, {"offset is 1"}));
  EXPECT_TRUE(refuses(with(out, {.shard = Shard{{2, 3}, {0, 1}}}), value, {"key 0"}));
  EXPECT_TRUE(refuses(with(turned, {}), value, {"the last must be 1"}));
  EXPECT_TRUE(refuses(with(half, {}), Error::Kind::type, {"weights", "float16"}));
  EXPECT_TRUE(refuses([&] { forward(scores.view(), out.view(), one, {}); }, value, {"2 rows"}));
  EXPECT_TRUE(refuses([&] { backward(out.view(), out.view(), one, {}); }, value, {"grad"}));
  EXPECT_TRUE(out.untouched() && turned.untouched());
}

}  // namespace
}  // namespace samedice::test
