// How far dropout moves the offset, and what the next call then draws.
#include <algorithm>

#include "conformance/on_dropout.h"
#include "conformance/on_random.h"
#include "support/expect.h"
#include "support/reference_dropout.h"
#include "support/tensor.h"

namespace samedice::test {
namespace {

SAMEDICE_CONFORMANCE_SUITE(DropoutOffsets);

std::uint64_t increment(const char* profile, const Layout& input, bool in_place = false) {
  return dropout_offset_increment(
      input, {.profile = Profile::named(profile), .bernoulli_noise = in_place});
}

TEST(DropoutIncrement, FollowsThePyTorchRelease) {
  const std::int64_t cases[][3] = {
      {1024, 4, 8}, {8L * 128 * 768, 4, 8}, {8L * 512 * 768, 12, 16}, {16L * 512 * 768, 24, 24}};
  for (const auto& [count, before, after] : cases) {
    EXPECT_EQ(increment("h100@2.15", {DType::bf16, {count}}), before);
    EXPECT_EQ(increment("h100@2.16", {DType::bf16, {count}}), after);
    EXPECT_EQ(increment("h100@2.16", {DType::f64, {count}}), before);
    EXPECT_EQ(increment("h100@2.16", {DType::f32, {count}}), before);
  }
}

TEST(DropoutIncrement, CountsEveryLaunchOfALargeCallInPlace) {
  const Layout large(DType::f32, {(1 << 29) + 1024});
  EXPECT_EQ(increment("h100", large, true), 3980);
  EXPECT_EQ(increment("h100", large, false), 1988);
  EXPECT_EQ(increment("h100", {DType::f32, {1 << 29}}, true), 1988);
}

TEST_P(DropoutOffsets, PairsShareABlockFromPyTorch216) {
  for (const std::int64_t count : {510, 514, 1026, 5002}) {
    const Layout input(DType::f64, {count});
    const DropoutOptions options{.seed = 3, .profile = Profile::named("cuda-1x256@2.16")};
    std::vector<std::uint8_t> mask(dropout_mask_bytes(input.shape), 0xAA);
    on::dropout_mask(input, mask, options);
    EXPECT_EQ(mask, packed(reference_keeps(input, options))) << count;
  }
}

// PyTorch's noise is a bernoulli_(1 - p), whose launches random_test.cc checks.
TEST_P(DropoutOffsets, ALargeCallInPlaceHasTheNoiseOfEachLaunch) {
  Rng rng(1);
  for (int trial = 0; trial < 40; ++trial) {
    const DType dtype = pick_floating(rng);
    const std::int64_t width = pick(rng, 300, 900);
    const Dims whole{(pick(rng, 2, 9) << 30) / size_of(dtype) / width + 3, width};
    const Dims shape{5, pick(rng, 200, width)};
    // Around the end of the first launch, or of the second half's.
    const Shard shard{whole, {whole[0] / 4 * pick(rng, 1, 3) - 2, width - shape[1]}};
    const Profile profile = Profile::named("h100");
    const DropoutOptions options{0.5, rng(), 8, profile, shard, 0, 0, true};
    Tensor noise(dtype, shape);
    on::bernoulli(noise.view(), 0.5, {options.seed, options.offset, profile, shard});
    std::vector<double> want = noise.values();
    const std::vector<bool> keeps(want.begin(), want.end());
    for (double& each : want) each *= 2;

    Tensor ones = Tensor::any_layout(dtype, shape, rng);
    Tensor out = Tensor::any_layout(dtype, shape, rng);
    std::vector<std::uint8_t> mask(dropout_mask_bytes(shape), 0xAA);
    on::dropout(ones.fill([](auto) { return 1; }).view(), out.view(), mask, options);
    ASSERT_TRUE(identical(out.values(), want)) << "trial " << trial;
    ASSERT_EQ(mask, packed(keeps));
    ASSERT_TRUE(out.gaps_untouched());
  }
}

// Each decision of the second call is compared with every one that could be the same word.
double most_agreement(const std::vector<bool>& a, const std::vector<bool>& b,
                      std::int64_t threads) {
  double most = 0;
  const std::int64_t count = std::ssize(a);
  for (std::int64_t start = 0; start + 512 <= count; start += threads) {
    for (const int lane : {0, 4}) {
      int same = 0;
      for (int i = 0; i < 512; i += 8) {
        for (int k = 0; k < 4; ++k) same += a[start + i + lane + k] == b[i + k] ? 1 : 0;
      }
      most = std::max(most, same / 256.0);
    }
  }
  return most;
}

TEST(DropoutIncrement, TheSafeOneReusesNoWord) {
  int repeats_on_devices = 0;
  for (const char* name : {"portable", "ascend-950", "cuda-1x256", "cuda-1x256@2.16",
                           "cuda-1x256@2.6", "cuda-1x256@1.4"}) {
    for (const DType dtype : floating_types) {
      for (const std::int64_t count : {1024, 1538, 2049, 3072, 4096}) {
        const Layout input(dtype, {count});
        const auto agreement = [&](auto step) {
          DropoutOptions options{.seed = 5, .profile = Profile::named(name)};
          const std::vector<bool> first = reference_keeps(input, options);
          options.offset = step(input, options);
          return most_agreement(first, reference_keeps(input, options), 256);
        };
        EXPECT_LT(agreement(dropout_safe_increment), 0.7) << name << " " << count;
        repeats_on_devices += agreement(dropout_offset_increment) == 1 ? 1 : 0;
      }
    }
  }
  EXPECT_GT(repeats_on_devices, 10);
}

TEST(DropoutIncrement, TheAclExamplesIsSafe) {
  for (const DType dtype : {DType::f32, DType::bf16}) {
    for (std::int64_t count = 1; count < 1 << 30; count += count / 7 + 1) {
      const DropoutOptions options{.profile = Profile::named("ascend-950")};
      ASSERT_LE(dropout_safe_increment({dtype, {count}}, options), 8 * (count / 319488 + 1));
    }
  }
}

}  // namespace
}  // namespace samedice::test
