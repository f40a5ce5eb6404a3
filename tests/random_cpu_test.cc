// What needs no GPU: offsets, and the checks that come before any back end.
#include <sys/mman.h>

#include <cmath>

#include "samedice/random.h"
#include "support/expect.h"
#include "support/reference_random.h"
#include "support/tensor.h"

namespace samedice::test {
namespace {

RandomOptions dry(const char* profile) {
  return {.profile = Profile::named(profile), .check_only = true};
}
View nowhere(DType dtype, std::int64_t n) { return {nullptr, Layout(dtype, {n})}; }

TEST(RandomLayout, PermutedTensorsOfManyBoxesEqualContiguousOnes) {
  for (const Layout& layout :
       {Layout(DType::f32, {257, 129}, {1, 257}), Layout(DType::f64, {20001, 3}, {1, 20001}),
        Layout(DType::bf16, {2, 20001}, {1, 2}), Layout(DType::f32, {5001, 3, 3}, {9, 1, 3}),
        Layout(DType::f16, {7, 33, 5, 41}, {-1, 7, 231, 1155})}) {
    Tensor got(layout), want(layout.dtype, layout.shape);
    for (Tensor* each : {&got, &want}) samedice::rand(each->view(), {.seed = 1});
    EXPECT_TRUE(identical(got.values(), want.values()));
    // Only the probabilities are permuted.
    Tensor flips(DType::u8, layout.shape), wanted_flips = flips;
    bernoulli(flips.view(), got.view(), {.seed = 2});
    bernoulli(wanted_flips.view(), want.view(), {.seed = 2});
    EXPECT_TRUE(identical(flips.values(), wanted_flips.values()));
  }
}

TEST(RandomOffset, MovesAsOnTheDevice) {
  constexpr std::int64_t threads = 270336;
  EXPECT_EQ(rand(nowhere(DType::f32, 0), dry("portable")), 1);
  EXPECT_EQ(rand(nowhere(DType::f32, 0), dry("h100")), 0);
  EXPECT_EQ(rand(nowhere(DType::f32, 4 * threads), dry("h100")), 4);
  EXPECT_EQ(randn(nowhere(DType::f16, 4 * threads + 1), dry("h100")), 8);
  EXPECT_EQ(randn(nowhere(DType::f64, 4 * threads + 1), dry("h100")), 12);
  EXPECT_EQ(bernoulli(nowhere(DType::f64, 4 * threads), 0.5, dry("h100")), 8);
  EXPECT_EQ(randint(nowhere(DType::i64, 4 * threads), 0, (1 << 28) - 1, dry("h100")), 4);
  EXPECT_EQ(randint(nowhere(DType::i32, 4 * threads), 0, 1 << 28, dry("h100")), 8);
  EXPECT_EQ(randint(nowhere(DType::i64, 4 * threads), 0, (1LL << 32) - 1, dry("h100@2.6")), 4);
  EXPECT_EQ(randint(nowhere(DType::i64, 4 * threads), 0, 1LL << 32, dry("h100@2.6")), 8);
}

// Two rows 2 GiB apart, in memory that is reserved but otherwise untouched.
TEST(RandomOffset, AViewTooWideForOneLaunchIsDrawnInHalves) {
  constexpr std::int64_t stride = (std::int64_t{1} << 29) + 8, bytes = 4 * (stride + 10);
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  ASSERT_NE(memory, MAP_FAILED);
  auto* rows = static_cast<float*>(memory);
  RandomOptions options{.seed = 3, .profile = Profile::named("a100")};
  EXPECT_EQ(rand({rows, {2, 10}, {stride, 1}}, options), 12);
  for (const std::int64_t row : {0, 1}) {
    options.offset += 4;
    EXPECT_EQ(rows[row * stride + 9], (ReferenceElement{options, DType::f32, 10, 9}.rand()));
  }
  munmap(memory, bytes);
}

TEST(RandomErrors, NameTheArgumentAndWriteNothing) {
  constexpr auto value = Error::Kind::value;
  Tensor tensor(DType::f16, {4}), bytes(DType::u8, {4});
  const View out = tensor.view();
  const RandomOptions gpu{.offset = 2, .profile = Profile::named("t4")};
  EXPECT_TRUE(refuses([&] { rand(bytes.view(), {}); }, Error::Kind::type, {"rand", "uint8"}));
  EXPECT_TRUE(refuses([&] { rand(out, gpu); }, value, {"offset is 2", "multiple of 4"}));
  EXPECT_TRUE(refuses([&] { rand(out, {.shard = Shard{{5}, {2}}}); }, value, {"origin [2]"}));
  EXPECT_TRUE(refuses([&] { rand({out.data, {DType::f16, {4}, {0}}}, {}); }, value, {"overlaps"}));
  EXPECT_TRUE(refuses([&] { uniform(out, 2, 1, {}); }, value, {"low is 2", "high is 1"}));
  EXPECT_TRUE(refuses([&] { uniform(out, 0, NAN, {}); }, value, {"high is nan"}));
  EXPECT_TRUE(refuses([&] { uniform(out, -4e4, 4e4, {}); }, value, {"65504"}));
  EXPECT_TRUE(refuses([&] { normal(out, 0, -1, {}); }, value, {"std is -1"}));
  EXPECT_TRUE(refuses([&] { normal(out, INFINITY, 1, {}); }, value, {"mean is inf"}));
  EXPECT_TRUE(refuses([&] { randint(out, 3, 3, {}); }, value, {"low is 3", "below high"}));
  EXPECT_TRUE(refuses([&] { randint(out, 0, 2050, {}); }, value, {"float16", "2048"}));
  EXPECT_TRUE(refuses([&] { randint(bytes.view(), 0, 257, {}); }, value, {"[0, 255]"}));
  const RandomOptions old{.profile = Profile::named("v100@1.4")};
  for (const DType dtype : {DType::u32, DType::f32}) {
    const std::int64_t high = std::int64_t{1} << (dtype == DType::u32 ? 32 : 40);
    EXPECT_TRUE(refuses(
        [&] {
          randint({out.data, {dtype, {1}}}, 0, high, old);
        },
        value, {"v100@1.4", "fewer than 2^32"}));
  }
  EXPECT_TRUE(refuses([&] { bernoulli(out, 1.5, {}); }, value, {"p is 1.5"}));
  for (const double bad : {-0.5, 1.5, std::nan("")}) {
    const Tensor p = Tensor::of(DType::f32, {4}, {0, 1, 0.5, bad});
    EXPECT_TRUE(refuses([&] { bernoulli(out, p.view(), {}); }, value, {"p holds", "[0, 1]"}));
  }
  const Tensor longer = Tensor::of(DType::f32, {5}, {0, 0, 0, 0, 0});
  EXPECT_TRUE(refuses([&] { bernoulli(out, longer.view(), {}); }, value, {"p has shape [5]"}));
  EXPECT_TRUE(tensor.untouched() && bytes.untouched());
}

}  // namespace
}  // namespace samedice::test
