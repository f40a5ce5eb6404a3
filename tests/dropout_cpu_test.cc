// What needs no GPU: streaming stores, offsets, and the checks that come before any back end.
#include <cmath>
#include <numeric>

#include "samedice/dropout.h"
#include "support/expect.h"
#include "support/reference_dropout.h"
#include "support/tensor.h"

namespace samedice::test {
namespace {

SAMEDICE_ISA_SUITE(Dropout);

TEST_P(Dropout, LargeOutputsEqualInPlaceOnesAtAnyAlignment) {
  constexpr std::int64_t count = 6400001;
  std::vector<float> input(count);
  std::iota(input.begin(), input.end(), 1.0f);
  std::vector<float> want = input;
  const DropoutOptions options{.p = 0.25, .seed = 8};
  dropout(View(want.data(), {count}), View(want.data(), {count}), options);
  std::vector<float> memory(count + 32);
  float* const aligned = memory.data() + -reinterpret_cast<std::uintptr_t>(memory.data()) % 64 / 4;
  for (const int misalign : {0, 1, 4}) {
    dropout(View(input.data(), {count}), View(aligned + misalign, {count}), options);
    EXPECT_TRUE(std::equal(want.begin(), want.end(), aligned + misalign));
  }
}

// A turn of this GPU is 768 threads. The sizes and origins fall on both sides of a word of the
// mask, of a turn, and of what is drawn at once.
TEST_P(Dropout, AGpusMaskIsAppliedAsItIsDrawn) {
  Rng rng(1);
  for (int trial = 0; trial < 90 && !HasFailure(); ++trial) {
    const DType dtype = floating_types[trial % 3];
    const std::int64_t count =
        pick_of(rng, {64, 192, 3072, 6144, 24576, 49152}) + 4 * pick(rng, -2, 2);
    DropoutOptions options{.p = 0.3, .seed = rng(), .offset = 4 * (rng() >> 2)};
    options.profile = Profile::named(pick_of(rng, {"cuda-3x256", "h100", "ascend-950"}));
    if (coin(rng)) options.shard = Shard{{1 << 16}, {pick_of(rng, {8, 64, 3008, 6144})}};
    SCOPED_TRACE(testing::Message() << "trial " << trial << ", " << count);
    Tensor input(dtype, {count}), apart(input.layout(), pick_of(rng, {0, 1, 8}));
    input.fill([&](auto) { return pick(rng, 0, 50) == 0 ? -HUGE_VAL : pick_real(rng, -8, 8); });
    const std::vector<bool> keeps = reference_keeps(input.layout(), options);
    const std::vector<double> want =
        reference_apply(input.values(), keeps, dtype, dtype, options, false);
    Tensor& out = coin(rng) ? apart : input;
    std::vector<std::uint8_t> mask(dropout_mask_bytes({count}), 0xAA);
    set_threads(1 + trial % 2);
    dropout(input.view(), out.view(), mask, options);
    EXPECT_TRUE(identical(out.values(), want));
    EXPECT_TRUE(out.gaps_untouched());
    EXPECT_EQ(mask, packed(keeps));
  }
}

TEST_P(Dropout, StreamedOutputsEqualTheirMasksApplied) {
  if (GetParam() == Isa::plain) GTEST_SKIP() << "it never streams";
  constexpr std::int64_t bytes = 13 << 20;
  std::vector<std::uint16_t> input(bytes / 2), want(bytes / 2), memory(bytes / 2 + 64);
  for (std::size_t i = 0; i < input.size(); ++i) input[i] = 0x3000 + i % 4093;
  auto* const aligned = memory.data() + -reinterpret_cast<std::uintptr_t>(memory.data()) % 64 / 2;
  for (const auto& [dtype, profile] :
       {std::pair{DType::f32, "ascend-950"}, {DType::bf16, "portable"}}) {
    const Layout layout(dtype, {bytes / size_of(dtype)});
    const DropoutOptions options{.p = 0.1, .seed = 5, .profile = Profile::named(profile)};
    std::vector<std::uint8_t> mask(dropout_mask_bytes(layout.shape));
    dropout_mask(layout, mask, options);
    dropout_backward({input.data(), layout}, mask, {want.data(), layout}, options);
    for (const int misalign : {0, 8}) {
      std::ranges::fill(memory, 0xFFFF);
      dropout({input.data(), layout}, {aligned + misalign, layout}, options);
      EXPECT_TRUE(std::equal(want.begin(), want.end(), aligned + misalign)) << profile << misalign;
    }
  }
}

TEST_P(Dropout, RoundsEverySixteenBitNumber) {
  std::vector<std::uint16_t> patterns(1 << 16);
  std::iota(patterns.begin(), patterns.end(), 0);
  for (const DType dtype : {DType::bf16, DType::f16}) {
    Tensor input(dtype, {1 << 16});
    Tensor out = input;
    copy({patterns.data(), input.layout()}, input.view());
    // Scales of 1.25 and 1.5 make ties.
    for (const double p : {0.2, 1.0 / 3, 0.1, 0.01}) {
      const DropoutOptions options{.p = p};
      set_threads(p == 0.1 ? 1 : 2);
      dropout(input.view(), out.view(), options);
      EXPECT_TRUE(identical(
          out.values(), reference_apply(input.values(), reference_keeps(input.layout(), options),
                                        dtype, dtype, options, false)));
    }
  }
}

TEST_P(Dropout, PermutedTensorsOfManyBoxesEqualContiguousOnes) {
  for (const Layout& layout :
       {Layout(DType::f32, {8197, 70}, {1, 8197}), Layout(DType::f32, {17, 8261}, {1, 17}),
        Layout(DType::f32, {2, 9, 1001}, {9009, 1, 9}),
        Layout(DType::f32, {2, 1001, 14}, {14014, 1, 1001}),
        Layout(DType::f32, {20001, 3}, {1, 20001}), Layout(DType::f32, {2, 20001}, {1, 2}),
        Layout(DType::f32, {5001, 3, 3}, {9, 1, 3}), Layout(DType::f32, {40, 9, 130}, {1, 40, 360}),
        Layout(DType::f32, {7, 33, 5, 41}, {1, 7, 231, 1155})}) {
    std::vector<float> input(layout.size(), 1), got = input, want = input, reordered = input;
    const Layout straight(DType::f32, layout.shape);
    for (const std::uint32_t shared_axes : {0, 2}) {
      const DropoutOptions options{.p = 0.5, .seed = 3, .shared_axes = shared_axes};
      dropout({input.data(), straight}, {want.data(), straight}, options);
      std::vector<std::uint8_t> mask(dropout_mask_bytes(layout.shape, options));
      for (const bool stored : {false, true}) {
        std::ranges::fill(got, -1);
        stored ? dropout({input.data(), layout}, {got.data(), layout}, mask, options)
               : dropout({input.data(), layout}, {got.data(), layout}, options);
        copy({got.data(), layout}, {reordered.data(), straight});
        EXPECT_TRUE(reordered == want) << to_string(layout.shape) << shared_axes << stored;
      }
    }
  }
}

TEST(DropoutOffset, MovesAsTheDeviceMovesIt) {
  const Profile h100 = Profile::named("h100");
  constexpr std::int64_t period = 4 * 270336;
  EXPECT_EQ(dropout_offset_increment({DType::f32, {period}}, {}), 1u);
  EXPECT_EQ(dropout_offset_increment({DType::f16, {1024}}, {.profile = h100}), 4u);
  EXPECT_EQ(dropout_offset_increment({DType::f32, {period}}, {.profile = h100}), 4u);
  EXPECT_EQ(dropout_offset_increment({DType::f32, {period + 1}}, {.profile = h100}), 8u);
  EXPECT_EQ(
      dropout_offset_increment({DType::f64, {period}}, {.profile = h100, .bernoulli_noise = true}),
      8u);
  EXPECT_EQ(dropout_offset_increment({DType::f32, {8}},
                                     {.profile = h100, .shard = Shard{{3 * period}, {0}}}),
            12u);
  EXPECT_EQ(dropout_offset_increment({DType::f32, {0}}, {.profile = h100}), 0u);
  EXPECT_EQ(dropout_offset_increment({DType::f32, {8}}, {.p = 1, .profile = h100}), 0u);
}

TEST(DropoutInput, IsRefusedWithNothingWritten) {
  const Tensor input = Tensor::of(DType::f32, {2, 3}, {1, 2, 3, 4, 5, 6});
  Tensor out(DType::f32, {2, 3});
  const std::vector<std::uint8_t> blank(16, 0xAA);
  std::vector<std::uint8_t> mask = blank;
  const auto value = Error::Kind::value;
  const auto with = [&](const DropoutOptions& options) {
    return [&, options] { dropout(input.view(), out.view(), mask, options); };
  };
  EXPECT_TRUE(refuses(with({.p = 1.5}), value, {"dropout: p is 1.5", "[0, 1]"}));
  EXPECT_TRUE(refuses(with({.p = -0.1}), value, {"p is -0.1"}));
  EXPECT_TRUE(refuses(with({.p = NAN}), value, {"p is nan"}));
  EXPECT_TRUE(refuses(with({.offset = 2, .profile = Profile::named("ascend-950")}), value,
                      {"offset is 2", "multiple of 4"}));
  EXPECT_TRUE(refuses(with({.shard = Shard{{2, 4}, {0, 2}}}), value, {"origin [0, 2]", "[2, 4]"}));
  EXPECT_TRUE(refuses(with({.shard = Shard{{2, 4}, {0, -1}}}), value, {"origin [0, -1]"}));
  EXPECT_TRUE(refuses(with({.shard = Shard{{6}, {0}}}), value, {"global_shape [6]"}));
  EXPECT_TRUE(refuses(with({.shard = Shard{{1ll << 40, 1ll << 40}, {0, 0}}}), value,
                      {"global_shape", "2^60"}));
  EXPECT_TRUE(refuses(with({.shared_axes = 4}), value, {"shared_axes names axis 2"}));
  EXPECT_TRUE(refuses(with({.storage_offset = -1}), value, {"storage_offset is -1"}));
  EXPECT_TRUE(refuses(with({.mask_padding = 3}), value, {"mask_padding is 3"}));

  const std::span<std::uint8_t> short_mask(mask.data(), 15);
  EXPECT_TRUE(refuses([&] { dropout(input.view(), out.view(), short_mask, {}); }, value,
                      {"mask has 15 bytes", "needs 16"}));
  EXPECT_TRUE(refuses([&] { dropout_backward(input.view(), short_mask, out.view(), {}); }, value,
                      {"mask has 15"}));
  EXPECT_TRUE(
      refuses([&] { dropout_backward(input.view(), Layout(DType::f32, {6}), out.view(), {}); },
              value, {"input has shape [6]"}));
  const std::span inside(static_cast<std::uint8_t*>(out.view().data), 16);
  EXPECT_TRUE(refuses([&] { dropout(input.view(), out.view(), inside, {}); }, value,
                      {"mask overlaps out"}));

  const auto into = [&](const Layout& layout) {
    return [&, layout] { dropout(input.view(), {out.view().data, layout}, mask, {}); };
  };
  EXPECT_TRUE(refuses(into({DType::f32, {3, 2}}), value, {"out has shape [3, 2]", "[2, 3]"}));
  EXPECT_TRUE(
      refuses(into({DType::i32, {2, 3}}), Error::Kind::type, {"out has type int32", "bfloat16"}));
  EXPECT_TRUE(refuses(into({DType::f32, {2, 3}, {2, 1}}), value, {"out overlaps itself"}));
  EXPECT_TRUE(refuses(into({DType::f32, {2, 3}, {INT64_MAX, 1}}), value, {"2^61 bytes"}));
  EXPECT_TRUE(refuses(into({DType::f32, {2, 3}, {1}}), value, {"strides [1]"}));
  auto* const first = static_cast<float*>(out.view().data);
  EXPECT_TRUE(refuses([&] { dropout(View(first, {5}), View(first + 1, {5}), {}); }, value,
                      {"out partly overlaps input"}));
  EXPECT_TRUE(refuses(
      [&] {
        dropout(input.view(), {nullptr, input.layout()}, {});
      },
      value, {"out has null data"}));
  EXPECT_TRUE(refuses(
      [&] {
        dropout({inside.data() + 1, Layout(DType::f32, {})}, View(first + 4, {}), {});
      },
      value, {"aligned to 4"}));

  with({.check_only = true})();
  EXPECT_TRUE(out.untouched());
  EXPECT_EQ(mask, blank);
}

}  // namespace
}  // namespace samedice::test
