#include <bit>
#include <cmath>
#include <numeric>

#include "conformance/on_dropout.h"
#include "support/expect.h"
#include "support/reference_dropout.h"
#include "support/tensor.h"

namespace samedice::test {
namespace {

SAMEDICE_CONFORMANCE_SUITE(Dropout);

using Mask = std::vector<std::uint8_t>;

Mask blank_mask(const Dims& shape, const DropoutOptions& options = {}) {
  return Mask(dropout_mask_bytes(shape, options), 0xAA);
}

Mask mask_of(const Layout& input, const DropoutOptions& options) {
  Mask mask = blank_mask(input.shape, options);
  on::dropout_mask(input, mask, options);
  return mask;
}

bool bit(const Mask& mask, std::int64_t i) { return (mask[i / 8] >> i % 8 & 1) != 0; }

Dims any_shape(Rng& rng, std::int64_t most) {
  Dims shape;
  for (std::int64_t rank = pick(rng, 0, coin(rng) ? 3 : 8); rank > 0; --rank) {
    const std::int64_t size =
        pick(rng, 1, std::min(most, pick_of<std::int64_t>(rng, {3, 20, 300, most})));
    shape.push_back(size >= 8 && coin(rng) ? size / 8 * 8 : size);
    most /= size;
  }
  if (!shape.empty() && pick(rng, 0, 30) == 0) shape[0] = 0;
  return shape;
}

DropoutOptions any_options(Rng& rng, const Dims& shape) {
  DropoutOptions options{
      pick_of(rng, {0.0, 1.0, 0.5, 0.1, 0.15, 0.9, 1e-6, 0.999, pick_real(rng, 0, 1)}), rng()};
  // The second offset makes a step carry into the counter's next word.
  options.offset = pick_of<std::uint64_t>(rng, {rng() / 4 * 4, 4 * 0xFFFFFFFFull, 0});
  // Tiny GPUs take many turns of the grid over a small tensor.
  options.profile = Profile::named(
      pick_of(rng, {"portable", "portable", "portable-7", "ascend-950", "h100", "cuda-1x256",
                    "cuda-3x512", "cuda-1x512@2.6", "cuda-2x256@1.4", "cuda-1x256@2.16"}));
  options.storage_offset = pick_of(rng, {0, 0, 0, 1, 2, 4});
  if (pick(rng, 0, 3) == 0) {
    Shard shard;
    for (const std::int64_t size : shape) {
      shard.origin.push_back(coin(rng) ? pick(rng, 0, 9) : 0);
      shard.global_shape.push_back(shard.origin[shard.origin.size() - 1] + size + pick(rng, 0, 1));
    }
    options.shard = shard;
  }
  return options;
}

double any_value(Rng& rng) {
  const double infinity = INFINITY;
  if (pick(rng, 0, 40) > 0) return pick_real(rng, -4, 4);
  return pick_of<double>(rng, {infinity, -infinity, NAN, -0.0, 1e-40, 6e-8, 60000, 3e38});
}

void check_against_reference(Tensor& input, Tensor out, const DropoutOptions& options, Rng& rng) {
  const Layout layout = input.layout();
  const DType to = out.layout().dtype;
  const std::vector<double> values = input.fill([&](auto) { return any_value(rng); }).values();
  const std::vector<bool> keeps = reference_keeps(layout, options);
  const std::vector<double> forward =
      reference_apply(values, keeps, layout.dtype, to, options, false);
  const std::vector<double> backward =
      reference_apply(values, keeps, layout.dtype, to, options, true);
  const auto check = [&](const std::vector<double>& want, const auto& call) {
    Tensor fresh = out;
    call(fresh.view());
    EXPECT_TRUE(fresh.gaps_untouched());
    return identical(fresh.values(), want);
  };

  Mask mask = blank_mask(layout.shape);
  EXPECT_TRUE(check(forward, [&](View o) { on::dropout(input.view(), o, mask, options); }));
  ASSERT_EQ(mask, packed(keeps));
  EXPECT_EQ(mask_of(layout, options), mask);
  EXPECT_TRUE(check(forward, [&](View o) { on::dropout(input.view(), o, options); }));
  EXPECT_TRUE(
      check(backward, [&](View o) { on::dropout_backward(input.view(), mask, o, options); }));
  EXPECT_TRUE(
      check(backward, [&](View o) { on::dropout_backward(input.view(), layout, o, options); }));
  EXPECT_TRUE(identical(input.values(), values));

  on::dropout(input.view(), input.view(), mask, options);
  EXPECT_EQ(mask, packed(keeps));
  EXPECT_TRUE(identical(
      input.values(), reference_apply(values, keeps, layout.dtype, layout.dtype, options, false)));
}

TEST_P(Dropout, MatchesTheReferenceInAnyProfileTypeAndLayout) {
  Rng rng(2);
  for (int trial = 0; trial < 600 && !HasFailure(); ++trial) {
    const Dims shape = any_shape(rng, trial % 15 == 0 ? 100000 : 5000);
    DropoutOptions options = any_options(rng, shape);
    Tensor input = Tensor::any_layout(pick_floating(rng), shape, rng);
    const Layout layout = input.layout();
    // PyTorch has no negative strides, so they have no place in its memory order.
    options.bernoulli_noise =
        options.profile.family() == Profile::Family::cuda && pick(rng, 0, 3) == 0 &&
        std::all_of(layout.strides.begin(), layout.strides.end(), [](auto s) { return s > 0; });
    const DType to = coin(rng) ? layout.dtype : pick_floating(rng);
    set_threads(static_cast<int>(pick(rng, 1, 3)));
    SCOPED_TRACE(testing::Message()
                 << "trial " << trial << ", " << options.profile.name() << ", shape "
                 << to_string(shape) << ", strides " << to_string(layout.strides));
    check_against_reference(
        input, coin(rng) ? Tensor({to, shape, layout.strides}) : Tensor::any_layout(to, shape, rng),
        options, rng);
  }
}

TEST_P(Dropout, DenseTensorsOfRoundSizes) {
  Rng rng(5);
  for (int trial = 0; trial < 200 && !HasFailure(); ++trial) {
    const Dims shape = any_round_shape(rng, 6000);
    DropoutOptions options = any_options(rng, shape);
    options.bernoulli_noise = options.profile.family() == Profile::Family::cuda && coin(rng);
    Tensor input = Tensor::any_dense(pick_floating(rng), shape, rng);
    const Layout layout = input.layout();
    const DType to = pick(rng, 0, 3) > 0 ? layout.dtype : pick_floating(rng);
    SCOPED_TRACE(trial);
    check_against_reference(input, Tensor({to, shape, layout.strides}, pick_of(rng, {0, 0, 0, 3})),
                            options, rng);
  }
}

TEST_P(Dropout, AMaskMayStartAtAnyByte) {
  Tensor input(DType::f16, {1056}), out = input, back = input;
  input.fill([](auto) { return 1; });
  const DropoutOptions options{.seed = 4, .mask_padding = 1};
  const Mask want = packed(reference_keeps(input.layout(), options));
  for (const std::size_t start : {1, 2, 3}) {
    Mask memory(start + 132);
    const std::span mask = std::span(memory).subspan(start);
    on::dropout(input.view(), out.view(), mask, options);
    on::dropout_backward(input.view(), mask, back.view(), options);
    EXPECT_TRUE(std::equal(mask.begin(), mask.end(), want.begin()));
    EXPECT_TRUE(identical(back.values(), out.values()));
  }
}

TEST_P(Dropout, PermutedTensorsLargerThanAPatch) {
  Rng rng(3);
  for (const char* profile : {"portable", "cuda-2x256"}) {
    for (const Layout& layout : {Layout(DType::f32, {1100, 262}, {1, 1100}),
                                 Layout(DType::bf16, {2, 3, 70, 90}, {18900, 1, 270, 3})}) {
      Tensor input(layout);
      check_against_reference(input, Tensor(layout),
                              {.p = 0.3, .seed = 5, .profile = Profile::named(profile)}, rng);
    }
  }
}

TEST_P(Dropout, PortableBitsAreFrozen) {
  const Mask mask = mask_of({DType::f32, {64}}, {.p = 0.5, .seed = 1234});
  EXPECT_EQ(Mask(mask.begin(), mask.begin() + 8), (Mask{66, 31, 63, 7, 225, 170, 1, 66}));
}

TEST_P(Dropout, TheLowerHalfOfADrawBreaksATie) {
  for (const std::int64_t i : {0, 7, 100, 255, 1023, 1999}) {
    DropoutOptions options{.seed = 9, .offset = 3};
    const double draw = reference_portable_draw(i, options);
    options.p = draw * 0x1p-32;
    EXPECT_TRUE(bit(mask_of({DType::f32, {2000}}, options), i));
    options.p = (draw + 1) * 0x1p-32;
    EXPECT_FALSE(bit(mask_of({DType::f32, {2000}}, options), i));
  }
}

TEST_P(Dropout, AMillionElementsGetOneMaskOnEveryPathAndThreadCount) {
  const Layout layout(DType::f32, {1000003});
  const DropoutOptions options{.p = 0.5, .seed = 123};
  static const Mask want = packed(reference_keeps(layout, options));
  for (const int threads : {1, 2, 3, 7}) {
    set_threads(threads);
    EXPECT_TRUE(mask_of(layout, options) == want) << threads << " threads";
  }
}

TEST_P(Dropout, ShardsJoinToTheWholeAndDifferFromEachOther) {
  const DropoutOptions options{.p = 0.5, .seed = 7};
  const Mask whole = mask_of({DType::f32, {4, 64}}, options);
  for (const Dims& shape : {Dims{2, 64}, Dims{4, 32}}) {
    std::vector<Mask> halves;
    for (const Dims& origin : {Dims{0, 0}, Dims{4 - shape[0], 64 - shape[1]}}) {
      DropoutOptions part = options;
      part.shard = Shard{{4, 64}, origin};
      halves.push_back(mask_of({DType::f32, shape}, part));
      for (std::int64_t i = 0; i < 128; ++i) {
        ASSERT_EQ(bit(halves.back(), i),
                  bit(whole, (origin[0] + i / shape[1]) * 64 + origin[1] + i % shape[1]));
      }
    }
    EXPECT_NE(halves[0], halves[1]);
  }
}

TEST_P(Dropout, ShardRowsThatStraddleTiles) {
  for (const char* profile : {"portable", "cuda-2x256"}) {
    for (const std::int64_t width : {3, 64, 257, 320, 1025, 1536, 3071, 3072}) {
      for (const std::int64_t origin : {0, 5}) {
        const std::int64_t rows = 40000 / width;
        const DropoutOptions options{.p = 0.4,
                                     .seed = 2,
                                     .profile = Profile::named(profile),
                                     .shard = Shard{{rows, 2 * width + 8}, {0, origin}}};
        const Layout layout(DType::f32, {rows, width});
        EXPECT_TRUE(mask_of(layout, options) == packed(reference_keeps(layout, options)))
            << profile << ", rows of " << width << " from " << origin;
      }
    }
  }
}

TEST_P(Dropout, ShardsOfAHugeTensorCrossTheCountersCarry) {
  for (const char* profile : {"portable", "h100", "a100@1.4"}) {
    const DropoutOptions options{
        .p = 0.4,
        .seed = 1,
        .profile = Profile::named(profile),
        .shard = Shard{{3, std::int64_t{1} << 40}, {1, (std::int64_t{1} << 35) - 1499}}};
    const Layout layout(DType::bf16, {2, 3000});
    EXPECT_EQ(mask_of(layout, options), packed(reference_keeps(layout, options)));
  }
}

TEST_P(Dropout, SharedAxesBroadcastTheMaskOfTheSmallerTensor) {
  Rng rng(4);
  for (int trial = 0; trial < 200; ++trial) {
    SCOPED_TRACE(trial);
    const Dims shape = any_shape(rng, trial % 10 == 0 ? 60000 : 3000);
    DropoutOptions options = any_options(rng, shape);
    options.shared_axes = static_cast<std::uint32_t>(pick(rng, 0, (1 << shape.size()) - 1));
    if (options.shared_axes == 0) continue;
    DropoutOptions small = options;
    small.bernoulli_noise = options.profile.family() == Profile::Family::cuda;
    Dims small_shape = shape;
    for (int axis = 0; axis < shape.size(); ++axis) {
      if ((options.shared_axes >> axis & 1) == 0) continue;
      small_shape[axis] = 1;
      if (small.shard) small.shard->global_shape[axis] = 1, small.shard->origin[axis] = 0;
    }
    const DType dtype = pick_floating(rng);
    const std::vector<bool> decisions = reference_keeps({dtype, small_shape}, small);
    Tensor input = Tensor::any_layout(dtype, shape, rng);
    input.fill([&](auto) { return any_value(rng); });
    std::vector<bool> keeps;
    for (std::int64_t i = 0; i < input.size(); ++i) {
      const Dims index = index_of(i, shape);
      std::int64_t place = 0;
      for (int axis = 0; axis < shape.size(); ++axis)
        place = place * small_shape[axis] + index[axis] % small_shape[axis];
      keeps.push_back(decisions[place]);
    }

    Tensor out = Tensor::any_layout(dtype, shape, rng);
    Tensor unmasked = out;
    Tensor back = out;
    Mask mask = blank_mask(shape, options);
    on::dropout(input.view(), out.view(), mask, options);
    on::dropout(input.view(), unmasked.view(), options);
    on::dropout_backward(input.view(), mask, back.view(), options);
    ASSERT_EQ(mask, packed(decisions));
    ASSERT_TRUE(identical(out.values(),
                          reference_apply(input.values(), keeps, dtype, dtype, small, false)));
    ASSERT_TRUE(identical(unmasked.values(), out.values()));
    ASSERT_TRUE(identical(back.values(),
                          reference_apply(input.values(), keeps, dtype, dtype, small, true)));
  }
}

TEST_P(Dropout, DroppedInfinitiesAreZeroExceptOnAGpu) {
  const Tensor input = Tensor::of(DType::f32, {6}, std::vector<double>(6, INFINITY));
  for (const char* profile : {"portable", "ascend-950", "h100"}) {
    const DropoutOptions options{.p = 0.5, .seed = 1234, .profile = Profile::named(profile)};
    Tensor out(DType::f32, {6});
    Mask mask = blank_mask({6});
    on::dropout(input.view(), out.view(), mask, options);
    ASSERT_NE(mask[0], 0x3F);
    const double dropped = options.profile.family() == Profile::Family::cuda ? NAN : 0;
    std::vector<double> want(6);
    for (int i = 0; i < 6; ++i) want[i] = bit(mask, i) ? INFINITY : dropped;
    EXPECT_TRUE(identical(out.values(), want)) << profile;
  }
}

TEST_P(Dropout, AShorterPaddingWritesNoFurther) {
  Mask mask(16, 0xAA);
  on::dropout_mask({DType::f32, {33}}, mask, {.p = 0, .mask_padding = 4});
  EXPECT_EQ(mask,
            (Mask{255, 255, 255, 255, 1, 0, 0, 0, 0xAA, 0xAA, 0xAA, 0xAA, 0xAA, 0xAA, 0xAA, 0xAA}));
}

// ---- Device profiles against numbers from elsewhere

std::uint32_t crc32(const Mask& bytes) {
  std::uint32_t crc = 0xFFFFFFFF;
  for (const std::uint8_t byte : bytes) {
    crc ^= byte;
    for (int k = 0; k < 8; ++k) crc = crc >> 1 ^ (crc % 2 == 1 ? 0xEDB88320 : 0);
  }
  return ~crc;
}

std::int64_t kept_in(const Mask& mask) {
  return std::accumulate(
      mask.begin(), mask.end(), std::int64_t{0},
      [](std::int64_t sum, std::uint8_t byte) { return sum + std::popcount(byte); });
}

// From a separate model of the stream, not from Ascend hardware.
TEST_P(Dropout, AscendProfileGivesTheModelsAnswers) {
  DropoutOptions options{.p = 0.3,
                         .seed = 1234,
                         .offset = 8,
                         .profile = Profile::named("ascend-950"),
                         .mask_padding = 1};
  EXPECT_EQ(mask_of({DType::f32, {15}}, options), (Mask{0x7f, 0x3f}));
  EXPECT_EQ(mask_of({DType::f32, {30}}, options), (Mask{0xdd, 0x97, 0xdd, 0x2f}));
  EXPECT_EQ(mask_of({DType::f32, {32}}, options), (Mask{0xf9, 0xf5, 0x53, 0xa9}));
  EXPECT_EQ(mask_of({DType::f16, {32}}, options), (Mask{0x69, 0x9f, 0x65, 0xef}));
  EXPECT_EQ(crc32(mask_of({DType::f32, {1000001}}, options)), 0x250c0355u);
  EXPECT_EQ(crc32(mask_of({DType::f32, {1000002}}, options)), 0xb277f857u);
  EXPECT_EQ(crc32(mask_of({DType::f32, {1000000}}, options)), 0x1548a865u);
  EXPECT_EQ(crc32(mask_of({DType::bf16, {2000000}}, options)), 0x554085a0u);
}

// Reported from real devices in intel/torch-xpu-ops issue 2926 and pytorch/pytorch issue 25690.
TEST_P(Dropout, GpuProfilesGivePublishedResults) {
  const Mask mask = mask_of({DType::f32, {1 << 21}},
                            {.p = 0.1, .seed = 1, .profile = Profile::named("rtx-4080-super")});
  std::vector<double> dropped;
  for (int i = 0; i < 1 << 21; ++i) {
    if (!bit(mask, i) && (i <= 20 || i >= 2097121)) dropped.push_back(i);
  }
  EXPECT_TRUE(identical(dropped, {8, 14, 20, 2097121, 2097140, 2097151}));
  EXPECT_EQ(
      kept_in(mask_of({DType::f32, {1000000}}, {.p = 0.5, .profile = Profile::named("p100@1.2")})),
      499913);
}

TEST_P(Dropout, ConsecutivePortableCallsAreIndependent) {
  constexpr std::int64_t count = 1 << 20;
  Mask differ = mask_of({DType::f16, {count}}, {.seed = 3});
  const Mask next = mask_of({DType::f16, {count}}, {.seed = 3, .offset = 1});
  for (std::size_t i = 0; i < next.size(); ++i) differ[i] ^= next[i];
  EXPECT_NEAR(static_cast<double>(kept_in(differ)), count / 2.0, 4 * 512);  // four deviations
}

}  // namespace
}  // namespace samedice::test
