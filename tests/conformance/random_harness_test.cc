// The memory that dropout and the distributions move, and the Philox blocks that they draw.
#include "conformance/on_dropout.h"
#include "conformance/on_philox.h"
#include "conformance/on_random.h"
#include "simt/harness.h"
#include "support/tensor.h"

namespace samedice::test {
namespace {

std::int64_t bytes_of(const Tensor& tensor) {
  return tensor.size() * size_of(tensor.layout().dtype);
}

struct Cost {
  std::int64_t tensor_bytes, mask_bytes;
  double blocks;  // of Philox
  int launches = 1;
};

// The call moves at most 1.02 times these bytes, and 98% of the tensors' in packets.
testing::AssertionResult costs(const Cost& cost, const std::function<void()>& call) {
  simt::settings() = {};
  simt::traffic() = {};
  call();
  const simt::Traffic& seen = simt::traffic();
  const std::int64_t needed = cost.tensor_bytes + cost.mask_bytes;
  const double blocks = static_cast<double>(seen.wide_products) / 20;
  if (seen.moved() >= needed && 100 * seen.moved() <= 102 * needed &&
      100 * seen.in_packets >= 98 * cost.tensor_bytes && blocks <= 1.02 * cost.blocks &&
      blocks >= cost.blocks / 2 && seen.launches == cost.launches) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure()
         << seen.launches << " launches moved " << seen.moved() << " bytes for " << needed << ", "
         << seen.in_packets << " in packets, and drew " << blocks << " blocks for " << cost.blocks;
}

const Dims image{2, 64, 16, 16};
const Dims channels_last{16384, 1, 1024, 64};
constexpr std::int64_t count = 32768;

struct Scene {
  const char* name;
  Dims shape = image, strides = row_major_strides(shape);
  DropoutOptions options{};
  double blocks = 1.0 / 8;  // an element
  int input_misalign = 0, out_misalign = 0;
  bool mask_apart = false;  // from a second launch, which draws again
};

DropoutOptions replay(bool noise = false) {
  return {.profile = Profile::named("cuda-2x512"), .bernoulli_noise = noise};
}

TEST(DropoutTraffic, EveryByteMovesOnceAndEveryBlockIsShared) {
  const Scene scenes[] = {
      {.name = "contiguous"},
      {.name = "odd length", .shape = {count + 3}},
      {.name = "misaligned input", .input_misalign = 1},
      {.name = "misaligned",
       .blocks = 5.0 / 32,
       .input_misalign = 3,
       .out_misalign = 1,
       .mask_apart = true},
      {.name = "channels last", .strides = channels_last},
      {.name = "channels last, 14 x 14",
       .shape = {2, 64, 14, 14},
       .strides = {12544, 1, 896, 64},
       .blocks = 4.7 / 32,
       .mask_apart = true},
      {.name = "heads exchanged", .shape = {8, 64, 64}, .strides = {64, 512, 1}},
      {.name = "padded rows", .shape = {32, 1024}, .strides = {1040, 1}},
      {.name = "shard",
       .shape = {32, 1001},
       .options = {.shard = Shard{{32, 3003}, {0, 1001}}},
       .blocks = 5.0 / 32},
      {.name = "replay", .options = replay(), .blocks = 0.25},
      {.name = "replay, channels last",
       .strides = channels_last,
       .options = replay(),
       .blocks = 0.25},
      {.name = "replay of noise", .options = replay(true), .blocks = 0.25},
  };
  for (const Scene& scene : scenes) {
    for (const DType dtype : {DType::bf16, DType::f32}) {
      SCOPED_TRACE(testing::Message() << scene.name << ", " << name_of(dtype));
      const Layout layout(dtype, scene.shape, scene.strides);
      const Tensor input(layout, scene.input_misalign);
      Tensor out(layout, scene.out_misalign);
      std::vector<std::uint8_t> mask(dropout_mask_bytes(scene.shape));
      const DropoutOptions& options = scene.options;
      const std::int64_t bytes = 2 * bytes_of(input);
      const double blocks = scene.blocks * static_cast<double>(input.size());
      const int launches = scene.mask_apart ? 2 : 1;
      EXPECT_TRUE(
          costs({bytes, 0, blocks}, [&] { on::dropout(input.view(), out.view(), options); }));
      EXPECT_TRUE(costs({bytes, std::ssize(mask), launches * blocks, launches},
                        [&] { on::dropout(input.view(), out.view(), mask, options); }));
      EXPECT_TRUE(costs({bytes, input.size() / 8, 0},
                        [&] { on::dropout_backward(input.view(), mask, out.view(), options); }));
    }
  }
}

TEST(DropoutTraffic, AddendsAreReadOnce) {
  for (const auto& [from, to] : {std::pair(DType::bf16, DType::bf16),
                                 {DType::f32, DType::f32},
                                 {DType::bf16, DType::f32},
                                 {DType::f64, DType::f64}}) {
    SCOPED_TRACE(testing::Message() << name_of(from) << " to " << name_of(to));
    const Tensor input(from, {32, 1024}), bias(from, {1024}), residual(to, {32, 1024});
    Tensor out = residual;
    std::vector<std::uint8_t> mask(count / 8);
    const std::int64_t bytes = bytes_of(input) + bytes_of(bias) + 2 * bytes_of(out);
    EXPECT_TRUE(costs({bytes, count / 8, count / 8.0}, [&] {
      on::dropout_add(input.view(), {bias.view(), residual.view()}, out.view(), mask, {});
    }));
  }
}

TEST(RandomTraffic, OutputsAreWrittenInPacketsFromSharedBlocks) {
  const RandomOptions gpu{.profile = replay().profile};
  for (const Dims& strides : {row_major_strides(image), channels_last}) {
    for (const DType dtype : {DType::bf16, DType::f32, DType::f64}) {
      SCOPED_TRACE(testing::Message() << to_string(strides) << name_of(dtype));
      Tensor out({dtype, image, strides});
      const std::int64_t bytes = bytes_of(out);
      const double blocks = count / (dtype == DType::f64 ? 2.0 : 4.0);
      EXPECT_TRUE(costs({bytes, 0, blocks}, [&] { on::rand(out.view(), {}); }));
      EXPECT_TRUE(costs({bytes, 0, blocks}, [&] { on::randn(out.view(), gpu); }));
      EXPECT_TRUE(costs({bytes, 0, count / 2.0}, [&] { on::randint(out.view(), 0, 2, {}); }));
      EXPECT_TRUE(
          costs({2 * bytes, 0, count / 4.0}, [&] { on::bernoulli(out.view(), out.view(), gpu); }));
    }
  }
  Tensor words({DType::u32, {count}}, 1);
  EXPECT_TRUE(costs({4 * count, 0, count * 9.0 / 32}, [&] { on::philox(words.view()); }));
}

}  // namespace
}  // namespace samedice::test
