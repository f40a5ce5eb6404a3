#include "samedice/view.h"

#include <array>
#include <list>
#include <set>
#include <string>
#include <vector>

#include "samedice/cross_entropy.h"
#include "samedice/dropout.h"
#include "support/expect.h"
#include "support/tensor.h"

namespace samedice::test {
namespace {

TEST(Shapes, OutOfRangeAreRefused) {
  const auto value = Error::Kind::value;
  EXPECT_TRUE(refuses([] { return Dims{1, 1, 1, 1, 1, 1, 1, 1, 1}; }, value,
                      {"9 dimensions", "at most 8"}));
  EXPECT_TRUE(refuses([] { element_count({2, -1}); }, value, {"[2, -1]"}));
  EXPECT_TRUE(refuses([] { element_count({1ll << 32, 1ll << 32}); }, value, {"2^60"}));
  EXPECT_TRUE(refuses([] { row_major_strides({0, 1ll << 40, 1ll << 40}); }, value, {"2^60"}));
  EXPECT_EQ(element_count({}), 1);
  EXPECT_EQ(element_count({3, 0}), 0);
}

TEST(Shapes, AreMadeOfAnyIntegers) {
  std::size_t two = 2;
  int three = 3;
  const std::initializer_list<std::int64_t> list{2, 3};
  const std::vector<std::size_t> sizes{2, 3};
  const int array[] = {2, 3};
  for (const Dims& shape : {Dims{two, three}, Dims{two, two + 1}, Dims{std::uint8_t{2}, 3ull},
                            [&]() -> Dims { return list; }(), Dims(sizes), Dims(array)}) {
    EXPECT_EQ(to_string(shape), "[2, 3]");
  }
  EXPECT_EQ((Shard{{two}, {0}}.global_shape), Dims{2});
  EXPECT_EQ(dropout_mask_bytes({two, 128}), 32);
  static_assert(!std::is_constructible_v<Dims, std::vector<double>>);
  static_assert(!std::is_convertible_v<int, Dims>);
  EXPECT_TRUE(
      refuses([] { return Dims(std::vector<int>(12)); }, Error::Kind::value, {"12 dimensions"}));
  EXPECT_TRUE(refuses([&] { element_count({two - 3}); }, Error::Kind::value, {"[-1]"}));
}

TEST(Views, AreMadeOfContiguousRanges) {
  std::vector<float> vector(6);
  const std::array<std::int64_t, 2> array{};
  BFloat16 plain[3]{};
  const auto is = [](const ConstView& view, const void* data, DType dtype, const Dims& shape) {
    return view.data == data && view.dtype == dtype && view.shape == shape &&
           view.strides == row_major_strides(shape);
  };
  EXPECT_TRUE(is(View(vector.data(), {vector.size()}), vector.data(), DType::f32, {6}));
  EXPECT_TRUE(is(View(vector), vector.data(), DType::f32, {6}));
  EXPECT_TRUE(is(View(vector, {2, 3}), vector.data(), DType::f32, {2, 3}));
  EXPECT_TRUE(is(std::span(vector).subspan(2), &vector[2], DType::f32, {4}));
  EXPECT_TRUE(is(array, array.data(), DType::i64, {2}));
  EXPECT_TRUE(is(plain, plain, DType::bf16, {3}));
  for (const Dims& shape : {Dims{2, 4}, Dims{5}}) {
    EXPECT_TRUE(refuses([&] { return View(vector, shape); }, Error::Kind::value,
                        {to_string(shape).c_str(), "the range's 6"}));
  }

  static_assert(!std::is_constructible_v<View, const std::vector<float>&>);
  static_assert(!std::is_constructible_v<ConstView, std::vector<float>>);
  static_assert(!std::is_constructible_v<ConstView, std::array<float, 2>>);
  static_assert(!std::is_constructible_v<ConstView, std::list<float>&>);
  static_assert(!std::is_constructible_v<ConstView, std::vector<bool>&>);
  static_assert(!std::is_constructible_v<ConstView, std::string&>);
}

TEST(Views, RangesGoStraightToOperators) {
  std::vector<float> x(4, 1), y(4), grad(4);
  std::vector<std::uint8_t> mask(dropout_mask_bytes({x.size()}));
  dropout(x, y, mask, {.seed = 1234});
  dropout_backward(x, mask, grad, {});
  EXPECT_EQ(y, (std::vector<float>{0, 2, 0, 0}));
  EXPECT_EQ(grad, y);
  const std::array target{3};
  cross_entropy(x, ConstView(target, {}), {.grad = grad});
  EXPECT_EQ(grad, (std::vector{0.25f, 0.25f, 0.25f, -0.75f}));
}

TEST(Copy, MovesEveryElementBetweenAnyLayouts) {
  Rng rng(10);
  for (int trial = 0; trial < 100; ++trial) {
    const Dims shape{pick(rng, 0, 5), pick(rng, 1, 4), pick(rng, 1, trial == 1 ? 50000 : 40)};
    const DType dtype = pick_of(rng, {DType::u8, DType::f16, DType::i32, DType::f64});
    Tensor from = Tensor::any_layout(dtype, shape, rng);
    Tensor to = Tensor::any_layout(dtype, shape, rng);
    from.fill([](std::int64_t i) { return static_cast<double>(i % 251); });
    copy(from.view(), to.view());
    ASSERT_TRUE(identical(to.values(), from.values()));
    ASSERT_TRUE(to.gaps_untouched());
  }
}

// Against a list of every address, so that views which interleave without touching are allowed.
TEST(Overlap, IsRefusedExactlyWhenThereIsSome) {
  Rng rng(11);
  std::vector<float> memory(400);
  int refused = 0;
  constexpr int trials = 3000;
  for (int trial = 0; trial < trials; ++trial) {
    const Dims shape{pick(rng, 1, 3), pick(rng, 1, 3), pick(rng, 1, 3)};
    const auto any_view = [&](std::vector<std::int64_t>& places) {
      const std::int64_t first = pick(rng, 190, 210);
      const Dims strides{pick(rng, -20, 20), pick(rng, -9, 9), pick(rng, -4, 4)};
      for (std::int64_t i = 0; i < element_count(shape); ++i) {
        const Dims at = index_of(i, shape);
        places.push_back(first + at[0] * strides[0] + at[1] * strides[1] + at[2] * strides[2]);
      }
      return View(memory.data() + first, shape, strides);
    };
    std::vector<std::int64_t> read, written;
    const View from = any_view(read);
    const View to = any_view(written);
    const std::set<std::int64_t> distinct(written.begin(), written.end());
    const bool shared =
        std::any_of(read.begin(), read.end(), [&](auto at) { return distinct.contains(at); });
    if (distinct.size() < written.size() || (shared && read != written)) {
      ++refused;
      ASSERT_TRUE(refuses([&] { copy(from, to); }, Error::Kind::value, {"overlaps"})) << trial;
    } else {
      ASSERT_NO_THROW(copy(from, to)) << trial;
    }
  }
  EXPECT_GT(refused, trials / 5);
  EXPECT_LT(refused, trials * 4 / 5);
}

}  // namespace
}  // namespace samedice::test
