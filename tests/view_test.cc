#include "samedice/view.h"

#include <set>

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
