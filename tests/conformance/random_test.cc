#include <cmath>
#include <functional>

#include "conformance/on_random.h"
#include "support/expect.h"
#include "support/reference_random.h"
#include "support/tensor.h"

namespace samedice::test {
namespace {

SAMEDICE_CONFORMANCE_SUITE(Random);

constexpr int trials = 150;

// Any shape, layout, profile and shard. The GPUs are so small that a tensor takes many steps.
struct Case {
  Case(Rng& rng, DType type) : dtype(type) {
    std::int64_t most = pick(rng, 0, 30) == 0 ? 70000 : 3000;
    for (std::int64_t rank = pick(rng, 0, 4); rank > 0; --rank) {
      shape.push_back(pick(rng, 1, coin(rng) ? most : std::min<std::int64_t>(most, 9)));
      most /= shape[shape.size() - 1];
    }
    const bool round = pick(rng, 0, 2) == 0;
    if (round) shape = any_round_shape(rng, 5000);
    options.profile =
        Profile::named(pick_of(rng, {"portable", "portable", "portable-7", "h100", "cuda-1x256",
                                     "cuda-3x256", "cuda-2x256@2.16", "ascend-950"}));
    options.seed = rng();
    // Counters that carry into their second word, or wrap.
    options.offset = pick_of<std::uint64_t>(rng, {0, rng(), (1ULL << 34) - 4, ~0ULL}) / 4 * 4;
    if (coin(rng)) {
      Shard shard;
      for (const std::int64_t size : shape) {
        shard.origin.push_back(coin(rng) ? 0 : pick(rng, 0, 9));
        shard.global_shape.push_back(shard.origin[shard.origin.size() - 1] + size +
                                     pick(rng, 0, 2));
      }
      options.shard = shard;
    }
    out = (round ? Tensor::any_dense : Tensor::any_layout)(dtype, shape, rng);
  }

  std::vector<double> want(const std::function<double(const ReferenceElement&)>& value) const {
    const std::int64_t n = element_count(options.shard ? options.shard->global_shape : shape);
    std::vector<double> values;
    for (const std::int64_t i : reference_positions(out.layout(), options)) {
      values.push_back(value({options, dtype, n, i}));
    }
    return values;
  }

  // The output's values, if nothing else was written.
  std::vector<double> got() const {
    return out.gaps_untouched() ? out.values() : std::vector<double>{};
  }
  bool portable() const { return options.profile.family() == Profile::Family::portable; }
  std::string describe() const {
    return options.profile.name() + " " + std::string(name_of(dtype)) + to_string(shape) +
           to_string(out.layout().strides) + (options.shard ? " shard" : "");
  }

  DType dtype;
  Dims shape;
  RandomOptions options;
  Tensor out{DType::f32, {}};
};

DType pick_any(Rng& rng) { return static_cast<DType>(pick(rng, 0, static_cast<int>(DType::u32))); }

TEST_P(Random, RandFollowsItsDefinition) {
  Rng rng(1);
  for (int trial = 0; trial < trials; ++trial) {
    Case c(rng, pick_floating(rng));
    on::rand(c.out.view(), c.options);
    ASSERT_TRUE(identical(c.got(), c.want(&ReferenceElement::rand))) << c.describe();
  }
}

TEST_P(Random, UniformStaysInsideItsBounds) {
  Rng rng(2);
  for (int trial = 0; trial < trials; ++trial) {
    Case c(rng, pick_floating(rng));
    const double low = coin(rng) ? pick_real(rng, -3, 3) : -1;
    const double high = low + (coin(rng) ? pick_real(rng, 0.1, 3) : 1);
    on::uniform(c.out.view(), low, high, c.options);
    if (!c.portable()) {
      const auto want = c.want([&](const auto& element) { return element.uniform(low, high); });
      ASSERT_TRUE(identical(c.got(), want)) << c.describe();
      continue;
    }
    const auto want = c.want([&](ReferenceElement element) {
      if (element.dtype != DType::f64) element.dtype = DType::f32;
      return low + (high - low) * element.rand();
    });
    ASSERT_TRUE(close(c.got(), want, 2 * epsilon(c.dtype), 3 * epsilon(DType::f32)))
        << c.describe();
    for (const double x : c.got()) {
      ASSERT_TRUE(x >= low && x < high && x < rounded(high, c.dtype)) << x << " " << c.describe();
    }
  }
}

TEST_P(Random, ExponentialIsAccurateAndHasThePlainPathsBits) {
  Rng rng(30);
  for (int trial = 0; trial < trials; ++trial) {
    Case c(rng, pick_floating(rng));
    const double rate = coin(rng) ? 1 : 0.7;
    on::exponential(c.out.view(), rate, c.options);
    const std::vector<double> got = c.got();
    const auto want = c.want([&](const auto& element) { return element.exponential() / rate; });
    const double step =
        std::max(epsilon(c.dtype), 4 * epsilon(c.dtype == DType::f64 ? c.dtype : DType::f32));
    ASSERT_TRUE(close(got, want, step, c.dtype == DType::f16 ? 0x1p-24 : 0)) << c.describe();

    const Isa isa = info().isa;
    set_isa(Isa::plain);
    samedice::exponential(c.out.view(), rate, c.options);
    set_isa(isa);
    ASSERT_TRUE(identical(got, c.got())) << c.describe();
  }
}

TEST_P(Random, NormalIsAccurateAndHasThePlainPathsBits) {
  Rng rng(3);
  for (int trial = 0; trial < trials; ++trial) {
    Case c(rng, pick_floating(rng));
    const double mean = coin(rng) ? 0 : 0.5, stddev = coin(rng) ? 1 : 0.25;
    on::normal(c.out.view(), mean, stddev, c.options);
    const std::vector<double> got = c.got();
    const auto want = c.want([&](const auto& element) { return element.randn() * stddev + mean; });
    const double noise = c.dtype == DType::f64 ? 1e-14 : 1.5e-6;
    ASSERT_TRUE(close(got, want, epsilon(c.dtype) / 2, noise)) << c.describe();
    set_isa(Isa::plain);
    normal(c.out.view(), mean, stddev, c.options);
    select_variant(GetParam());
    ASSERT_TRUE(identical(got, c.got())) << c.describe();
  }
}

TEST_P(Random, RandintFollowsItsDefinition) {
  Rng rng(4);
  for (int trial = 0; trial < 2 * trials; ++trial) {
    Case c(rng, coin(rng) ? DType::i64 : pick_any(rng));
    const std::int64_t low = c.dtype == DType::u8 || c.dtype == DType::u32 ? 3 : -100;
    std::int64_t range = pick(rng, 1, 250);
    if (c.dtype == DType::i64) {
      range = (std::int64_t{1} << pick_of(rng, {1, 28, 32, 52})) + pick(rng, -1, 1);
    }
    on::randint(c.out.view(), low, low + range, c.options);
    const auto want =
        c.want([&](const auto& element) { return element.randint(low, low + range); });
    ASSERT_TRUE(identical(c.got(), want)) << c.describe() << " range " << range;
  }
}

TEST_P(Random, BernoulliFollowsItsDefinition) {
  Rng rng(5);
  for (int trial = 0; trial < trials; ++trial) {
    Case c(rng, pick_any(rng));
    const double p = pick_of(rng, {0.0, 1.0, 0.3, pick_real(rng, 0, 1)});
    on::bernoulli(c.out.view(), p, c.options);
    const auto want = c.want([&](const auto& element) { return element.bernoulli(p); });
    ASSERT_TRUE(identical(c.got(), want)) << c.describe();
  }
}

TEST_P(Random, BernoulliTakesATensorOfProbabilities) {
  Rng rng(6);
  for (int trial = 0; trial < trials; ++trial) {
    Case c(rng, pick_any(rng));
    // A GPU follows memory where both tensors agree on its order.
    const bool alike = c.options.profile.family() == Profile::Family::cuda && !c.options.shard;
    Tensor p = alike ? Tensor({pick_floating(rng), c.shape, c.out.layout().strides})
                     : Tensor::any_layout(pick_floating(rng), c.shape, rng);
    p.fill([&](auto) { return pick_of(rng, {0.0, 1.0, pick_real(rng, 0, 1)}); });
    EXPECT_EQ(on::bernoulli(c.out.view(), p.view(), c.options), c.portable() ? 1 : 12);
    std::int64_t k = 0;
    const auto want =
        c.want([&](const auto& element) { return element.bernoulli_each(p.at(k++)); });
    ASSERT_TRUE(identical(c.got(), want)) << c.describe();
  }
}

TEST_P(Random, BernoulliOverwritesItsOwnProbabilities) {
  Tensor p(DType::f32, {5000}), out(DType::f32, {5000});
  p.fill([](std::int64_t i) { return static_cast<double>(i) / 5000; });
  on::bernoulli(out.view(), p.view(), {.seed = 1});
  on::bernoulli(p.view(), p.view(), {.seed = 1});
  EXPECT_TRUE(identical(p.values(), out.values()));
}

TEST_P(Random, APortableShardCrossesTheCountersCarry) {
  constexpr std::int64_t n = std::int64_t{1} << 40, origin = (std::int64_t{1} << 34) - 50;
  const RandomOptions options{.seed = 9, .shard = Shard{{n}, {origin}}};
  Tensor out(DType::f32, {100});
  on::rand(out.view(), options);
  for (std::int64_t i = 0; i < 100; ++i) {
    ASSERT_EQ(out.at(i), (ReferenceElement{options, DType::f32, n, origin + i}.rand()));
  }
}

// FNV-1a of all four types' bytes.
std::uint64_t digest(const std::function<void(const View&, const RandomOptions&)>& draw) {
  std::uint64_t hash = 0xCBF29CE484222325;
  for (const DType dtype : floating_types) {
    std::vector<std::uint8_t> bytes(100003 * size_of(dtype));
    draw({bytes.data(), Layout(dtype, {100003})}, {.seed = 1234, .offset = 5});
    for (const std::uint8_t byte : bytes) hash = (hash ^ byte) * 0x100000001B3;
  }
  return hash;
}

TEST_P(Random, PortableBitsAreFrozen) {
  EXPECT_EQ(digest(on::rand), 16605343499624545060U);
  EXPECT_EQ(digest(on::randn), 14412890918473822624U);
  EXPECT_EQ(digest([](auto out, auto options) { on::uniform(out, -0.3, 1.1, options); }),
            7634339009339658591U);
  EXPECT_EQ(digest([](auto out, auto options) { on::normal(out, 0.1, 0.3, options); }),
            2509264697465571124U);
  EXPECT_EQ(digest([](auto out, auto options) { on::randint(out, -7, 200, options); }),
            7693916460216478404U);
  EXPECT_EQ(digest([](auto out, auto options) { on::bernoulli(out, 0.3, options); }),
            1139481940749122909U);
}

}  // namespace
}  // namespace samedice::test
