#include "conformance/on_philox.h"
#include "support/expect.h"
#include "support/reference_philox.h"
#include "support/tensor.h"

namespace samedice::test {
namespace {

SAMEDICE_CONFORMANCE_SUITE(Philox);

using Words = std::array<std::uint32_t, 4>;

Words first_block(const PhiloxOptions& options) {
  Words words{};
  on::philox(View(words.data(), {4}), options);
  return words;
}

// Published with Random123.
TEST_P(Philox, KnownAnswers) {
  constexpr std::uint32_t ones = 0xFFFFFFFF;
  PhiloxOptions zero;
  PhiloxOptions full{{ones, ones}, {ones, ones, ones, ones}};
  PhiloxOptions pi{{0xa4093822, 0x299f31d0}, {0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}};
  EXPECT_EQ(first_block(zero), (Words{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}));
  EXPECT_EQ(first_block(full), (Words{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}));
  EXPECT_EQ(first_block(pi), (Words{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}));
  zero.rounds = full.rounds = pi.rounds = 7;
  EXPECT_EQ(first_block(zero), (Words{0x5f6fb709, 0x0d893f64, 0x4f121f81, 0x4f730a48}));
  EXPECT_EQ(first_block(full), (Words{0x5207ddc2, 0x45165e59, 0x4d8ee751, 0x8c52f662}));
  EXPECT_EQ(first_block(pi), (Words{0x4dfccaba, 0x190a87f0, 0xc47362ba, 0xb6b5242a}));
}

TEST_P(Philox, GivesTheSixNumbersThatAscendCDocuments) {
  for (const std::int64_t stride : {0, 32}) {
    std::vector<float> out(1024);
    on::philox(View(out.data(), {32, 32}), {.stride = stride});
    EXPECT_TRUE(
        identical({out[0], out[1], out[2], out[1021], out[1022], out[1023]},
                  {0.31179297f, 0.8263413f, 0.6849456f, 0.10521233f, 0.29894042f, 0.96700084f}));
  }
}

TEST_P(Philox, StrideModeGivesColumnsOfTheSequence) {
  std::array<std::uint32_t, 16> out{};
  on::philox(View(out.data(), {4, 4}), {.stride = 8});
  EXPECT_EQ((Words{out[0], out[4], out[8], out[12]}),
            (Words{0x6627e8d5, 0x04faa329, 0xef3dc354, 0xb6af4bf8}));
  on::philox(View(out.data(), {4, 4}), {.counter = {1, 0, 0, 0}, .stride = 8});
  EXPECT_EQ((Words{out[0], out[4], out[8], out[12]}),
            (Words{0xf8e4cca4, 0xc990ef29, 0x734893fb, 0xa8b31d31}));
}

TEST_P(Philox, MatchesTheReferenceInAnyLayoutAndAcrossCarries) {
  Rng rng(1);
  for (int trial = 0; trial < 200; ++trial) {
    SCOPED_TRACE(trial);
    const std::uint64_t key = rng();
    const auto near_end = [&](std::uint64_t mask) { return (rng() | mask) - pick(rng, 0, 40); };
    const std::uint64_t low = pick_of(rng, {rng(), near_end(0xFFFFFFFF), near_end(~0ull)});
    const std::uint64_t high = pick_of<std::uint64_t>(rng, {rng(), 0xFFFFFFFF, ~0ull});
    const auto word = [](std::uint64_t x, int i) {
      return static_cast<std::uint32_t>(x >> 32 * i);
    };
    PhiloxOptions options{{word(key, 0), word(key, 1)},
                          {word(low, 0), word(low, 1), word(high, 0), word(high, 1)},
                          pick_of(rng, {7, 10})};
    Dims shape{pick(rng, 0, 9), pick(rng, 1, trial % 20 == 0 ? 9000 : 150)};
    if (coin(rng)) {
      shape[1] = (shape[1] + 3) / 4 * 4;
      options.stride = shape[1] + 4 * pick(rng, 0, 3);
    }
    const DType dtype = pick_of(rng, {DType::u32, DType::i32, DType::f32});
    Tensor out = Tensor::any_layout(dtype, shape, rng);
    set_threads(static_cast<int>(pick(rng, 1, 3)));
    on::philox(out.view(), options);

    std::vector<double> want;
    for (std::int64_t i = 0; i < out.size(); ++i) {
      const std::uint64_t n =
          options.stride == 0 ? i : i / shape[1] * options.stride + i % shape[1];
      const std::uint64_t sum = low + n / 4;
      const std::uint32_t bits =
          reference_philox(key, sum, high + (sum < low ? 1 : 0), options.rounds)[n % 4];
      want.push_back(dtype == DType::f32   ? bits % (1 << 23) / 8388608.0
                     : dtype == DType::i32 ? static_cast<double>(static_cast<std::int32_t>(bits))
                                           : bits);
    }
    ASSERT_TRUE(identical(out.values(), want));
    ASSERT_TRUE(out.gaps_untouched());
  }
}

}  // namespace
}  // namespace samedice::test
