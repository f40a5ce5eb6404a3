// multinomial, randperm and variates.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "conformance/on_random.h"
#include "support/expect.h"
#include "support/reference_philox.h"
#include "support/reference_random.h"
#include "support/tensor.h"

namespace samedice::test {
namespace {

SAMEDICE_CONFORMANCE_SUITE(Sampling);

RandomOptions any_options(Rng& rng) {
  return {.seed = rng(),
          .offset = pick_of<std::uint64_t>(rng, {0, rng() >> 1, (1ULL << 34) - 4}) / 4 * 4,
          .profile = Profile::named(pick_of(rng, {"portable", "portable", "portable-7", "h100@2.16",
                                                  "cuda-1x256", "cuda-3x256@2.6"}))};
}

bool is_portable(const RandomOptions& options) {
  return options.profile.family() == Profile::Family::portable;
}

// Rows of weights, with zeros among them, on both sides of the tiles.
struct Rows {
  explicit Rows(Rng& rng)
      : options(any_options(rng)),
        dtype(pick_floating(rng)),
        classes(pick_of(rng, {1, 2, 7, 63, 65, 513, 1536, 1537, 3072, 3073, 6200})),
        rows(pick(rng, 1, classes < 100 ? 60 : 3)),
        first_row(coin(rng) ? 0 : pick(rng, 1, 5)),
        weights(Tensor::any_layout(dtype, {rows, classes}, rng)) {
    if (first_row > 0) options.shard = Shard{{first_row + rows + 1, classes}, {first_row, 0}};
    const double scale =
        dtype == DType::f32 && is_portable(options) ? pick_of(rng, {1e-40, 1.0, 3e38}) : 1;
    weights.fill([&](std::int64_t i) {
      return i % classes == classes / 2 || pick(rng, 0, 3) > 0 ? scale * pick_real(rng, 0.01, 1)
                                                               : 0;
    });
  }

  std::vector<double> draw(Rng& rng, std::int64_t samples, bool replacement) const {
    Tensor out = Tensor::any_layout(DType::i64, {rows, samples}, rng);
    on::multinomial(out.view(), weights.view(), replacement, options);
    EXPECT_TRUE(out.gaps_untouched());
    return out.values();
  }
  // How far rounding can move a score or a running sum.
  double slack() const { return is_portable(options) ? 1e-6 : std::max(1e-6, 3 * epsilon(dtype)); }

  RandomOptions options;
  DType dtype;
  std::int64_t classes, rows, first_row;
  Tensor weights;
};

TEST_P(Sampling, WithoutReplacementTheBestScoresWinInOrder) {
  Rng rng(1);
  for (int trial = 0; trial < 60; ++trial) {
    const Rows c(rng);
    const std::int64_t samples = coin(rng) ? 1 : coin(rng) ? c.classes : pick(rng, 1, c.classes);
    const std::vector<double> got = c.draw(rng, samples, samples == 1 && coin(rng));
    const std::vector<std::int64_t> positions = reference_positions(c.weights.layout(), c.options);
    const std::int64_t n =
        c.options.shard ? element_count(c.options.shard->global_shape) : c.weights.size();
    for (std::int64_t r = 0; r < c.rows; ++r) {
      std::vector<double> scores, drawn;
      for (std::int64_t i = r * c.classes; i < (r + 1) * c.classes; ++i) {
        const ReferenceElement noise{c.options, c.dtype, n, positions[i]};
        const double score = c.weights.at(i) / noise.exponential();
        const bool overflows = c.dtype == DType::f16 && !is_portable(c.options);
        scores.push_back(overflows ? std::min(score, 65504.0) : score);
      }
      std::vector<double> picks(&got[r * samples], &got[r * samples] + samples);
      for (const double pick : picks) drawn.push_back(scores.at(static_cast<std::size_t>(pick)));
      std::sort(scores.rbegin(), scores.rend());
      scores.resize(samples);
      ASSERT_TRUE(close(drawn, scores, c.slack(), 0)) << trial;
      ASSERT_TRUE(
          std::is_sorted(picks.end() - std::count(drawn.begin(), drawn.end(), 0), picks.end()));
      std::sort(picks.begin(), picks.end());
      ASSERT_EQ(std::adjacent_find(picks.begin(), picks.end()), picks.end()) << trial;
    }
  }
}

TEST_P(Sampling, WithReplacementEachSampleIsWhereItsNumberFalls) {
  Rng rng(2);
  for (int trial = 0; trial < 60; ++trial) {
    const Rows c(rng);
    const std::int64_t samples = pick_of(rng, {2, 9, 128, 129, 600});
    const std::vector<double> got = c.draw(rng, samples, true);
    for (std::int64_t r = 0; r < c.rows; ++r) {
      std::vector<double> sums{0};
      for (std::int64_t k = 0; k < c.classes; ++k)
        sums.push_back(sums[k] + c.weights.at(r * c.classes + k));
      for (std::int64_t s = 0; s < samples; ++s) {
        const RandomOptions& o = c.options;
        const std::uint64_t row = c.first_row + r;
        const auto block =
            is_portable(o)
                ? reference_philox(o.seed, (10ULL << 60) + row * samples + s, o.offset,
                                   o.profile.rounds())
                : reference_philox(o.seed, o.offset / 4, row * ((samples + 127) / 128 * 128) + s);
        const auto k = static_cast<std::size_t>(got[r * samples + s]);
        ASSERT_LT(sums.at(k), sums.at(k + 1)) << "a class of weight 0, in trial " << trial;
        ASSERT_LE(sums[k] / sums.back(), block[0] * 0x1p-32 + c.slack()) << trial;
        ASSERT_GE(sums[k + 1] / sums.back(), block[0] * 0x1p-32 - c.slack()) << trial;
      }
    }
  }
}

TEST_P(Sampling, ABadRowIsRefusedOrMarked) {
  for (const double bad : {-1e-30, double{NAN}, HUGE_VAL, -0.0}) {
    for (const auto& [samples, replacement] : {std::pair{1, false}, {2, false}, {2, true}}) {
      const Tensor weights =
          Tensor::of(DType::f32, {2, 3}, {0, 1, -0.0, 0, bad, bad == 0 ? 0.0 : 1.0});
      Tensor out(DType::i64, {2, samples});
      const auto call = [&, replace = replacement] {
        on::multinomial(out.view(), weights.view(), replace, {});
      };
      if (on_gpu()) {
        call();
        EXPECT_EQ(out.at(0), 1);
        EXPECT_EQ(out.at(samples), -1);
      } else {
        EXPECT_TRUE(refuses(call, Error::Kind::value, {"weights holds", "in row 1"}));
        EXPECT_TRUE(out.untouched());
      }
    }
  }
}

TEST_P(Sampling, BadShapesAreRefused) {
  const Tensor weights = Tensor::of(DType::f32, {3}, {1, 1, 1});
  Tensor four(DType::i64, {4}), rows(DType::i64, {1, 2}), floats(DType::f32, {2});
  const auto multinomial_into = [&](Tensor& out) {
    return [&] { on::multinomial(out.view(), weights.view(), false, {}); };
  };
  EXPECT_TRUE(
      refuses(multinomial_into(four), Error::Kind::value, {"num_samples is 4", "3 classes"}));
  EXPECT_TRUE(refuses(multinomial_into(rows), Error::Kind::value, {"out has shape [1, 2]"}));
  EXPECT_TRUE(refuses(multinomial_into(floats), Error::Kind::type, {"out", "float32"}));
  EXPECT_TRUE(
      refuses([&] { on::randperm(rows.view(), {}); }, Error::Kind::value, {"one dimension"}));
  EXPECT_TRUE(
      refuses([&] { on::exponential(floats.view(), 0, {}); }, Error::Kind::value, {"rate is 0"}));
  EXPECT_TRUE(four.untouched() && rows.untouched() && floats.untouched());
}

TEST_P(Sampling, RandpermFollowsItsDefinition) {
  Rng rng(3);
  // One small permutation of a GPU's in ten has equal keys.
  std::vector<std::int64_t> sizes{0, 1, 64, 65, 1024, 1025, 4096, 4097};
  for (int k = 0; k < 200; ++k) sizes.push_back(pick(rng, 2, 40));
  sizes.insert(sizes.end(), {30083, 30084});
  if (!on_gpu()) sizes.insert(sizes.end(), {32768, 70001, 70001, 70001});
  for (const std::int64_t n : sizes) {
    const RandomOptions options = any_options(rng);
    Tensor out = Tensor::any_layout(DType::i64, {n}, rng);
    on::randperm(out.view(), options);
    ASSERT_TRUE(identical(out.values(), reference_randperm(n, options)))
        << n << options.profile.name();
    ASSERT_TRUE(out.gaps_untouched());
  }
}

struct Moments {
  Law law;
  double first;
  std::optional<double> second;
  double mean, variance;
};

TEST_P(Sampling, VariatesHaveTheirMeanAndTheSameBitsInAnyLayout) {
  Rng rng(4);
  const double spread = std::exp(0.25);
  for (const Moments& m : std::initializer_list<Moments>{
           {Law::gamma, 0.25, {}, 0.25, 0.25},
           {Law::gamma, 7, {}, 7, 7},
           {Law::poisson, 3, {}, 3, 3},
           {Law::poisson, 500, {}, 500, 500},
           {Law::binomial, 20, 0.75, 15, 3.75},
           {Law::binomial, 400, 0.25, 100, 75},
           {Law::geometric, 0.25, {}, 4, 12},
           {Law::cauchy, 1, 2, 1, HUGE_VAL},
           {Law::log_normal, 0, 0.5, std::sqrt(spread), (spread - 1) * spread}}) {
    const Dims shape{40, 100};
    const auto constant = [&](double value) {
      return Tensor::any_input(pick_of(rng, {DType::f16, DType::f32, DType::f64}), shape, rng)
          .fill([=](std::int64_t) { return value; });
    };
    const Tensor first = constant(m.first), other = constant(m.second.value_or(0));
    const auto second = m.second ? std::optional(other.view()) : std::nullopt;
    const RandomOptions options{.seed = rng(), .shard = Shard{{50, 101}, {3, 1}}};
    Tensor out = Tensor::any_layout(DType::f32, shape, rng), on_host(DType::f64, shape);
    on::variates(out.view(), m.law, first.view(), second, options);
    samedice::variates(on_host.view(), m.law, first.view(), second, options);
    std::vector<double> want = on_host.values();
    EXPECT_NEAR(std::accumulate(want.begin(), want.end(), 0.0) / 4000, m.mean,
                4 * std::sqrt(m.variance / 4000));
    for (double& x : want) x = rounded(x, DType::f32);
    EXPECT_TRUE(identical(out.values(), want));
    EXPECT_TRUE(out.gaps_untouched());
  }
}

TEST_P(Sampling, ABadParameterIsRefusedOrMarked) {
  for (const double bad : {-1.0, double{NAN}, HUGE_VAL}) {
    const Tensor rates = Tensor::of(DType::f32, {2}, {0, bad});
    Tensor out(DType::f32, {2});
    const auto call = [&] { on::variates(out.view(), Law::poisson, rates.view(), {}, {}); };
    if (on_gpu()) {
      call();
      EXPECT_TRUE(identical(out.values(), {0, NAN}));
    } else {
      EXPECT_TRUE(refuses(call, Error::Kind::value, {"the rate holds", "[0, 2^63]"}));
      EXPECT_TRUE(out.untouched());
    }
  }
}

}  // namespace
}  // namespace samedice::test
