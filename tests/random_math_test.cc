#include <gtest/gtest.h>

#include <cmath>
#include <vector>

#include "math/grid_launches.h"
#include "math/normal.h"
#include "math/random.h"

namespace samedice::math {
namespace {

// Both ends, the neighbours of every power of two and octant, and a sweep.
std::vector<std::uint32_t> hard_words() {
  std::vector<std::uint32_t> words;
  for (std::uint32_t near = -300; near != 300; ++near) {
    for (int bit = 0; bit < 32; ++bit) words.push_back((1U << bit) + near);
    for (std::uint32_t part = 0; part < 64; ++part) words.push_back((part << 26) + near);
  }
  for (std::uint32_t i = 0; i < 200000; ++i) words.push_back(i * 2654435761U);
  return words;
}

TEST(RandomMath, NormalsAreAccurateAtEveryRadiusAndAngle) {
  const std::vector<std::uint32_t> words = hard_words();
  for (std::size_t k = 0; k < words.size(); ++k) {
    const std::uint32_t a = words[k], b = words[k * 7919 % words.size()];
    const double radius = std::sqrt(-2 * std::log((a + 0.5) * 0x1p-32));
    const double angle = 2 * pi * (b + 0.5) * 0x1p-32;
    const NormalPair<float> single = portable_normals<float>(a, b);
    const NormalPair<double> wide = portable_normals<double>(a, b);
    ASSERT_NEAR(wide.even, radius * std::sin(angle), 2e-15 * radius) << a << " " << b;
    ASSERT_NEAR(wide.odd, radius * std::cos(angle), 2e-15 * radius) << a << " " << b;
    ASSERT_NEAR(single.even, wide.even, 4e-7 * std::abs(wide.even)) << a << " " << b;
    ASSERT_NEAR(single.odd, wide.odd, 4e-7 * std::abs(wide.odd)) << a << " " << b;
  }
}

TEST(RandomMath, AGpusUniformOfOneGivesARadiusOfZero) {
  EXPECT_EQ(grid_normals(0xFFFFFFFF, 5).odd, 0);
  EXPECT_EQ(grid_normals_f64(1, 1).odd, 0);
  EXPECT_NEAR(grid_normals_f64(0x1p-54, 1).odd, std::sqrt(108 * std::log(2.0)), 1e-14);
}

TEST(RandomMath, TheLargestWordStaysBelowOne) {
  const float unit = portable_unit(0xFFFFFFFF);
  EXPECT_EQ(unit, 1 - 0x1p-24);
  EXPECT_EQ(widen(truncate<Float16>(unit)), 1 - 0x1p-11);
  EXPECT_EQ(widen(truncate<BFloat16>(unit)), 1 - 0x1p-8);
  EXPECT_EQ(portable_unit_f64(0xFFFFFFFF, 0xFFFFFFFF), 1 - 0x1p-53);
  EXPECT_EQ(grid_uniform_between<float>(grid_uniform(0xFFFFFFFF), {0, 1, 0, 1}), 0);
}

TEST(RandomMath, IntegersReachBothEndsOfTheirRange) {
  constexpr std::uint32_t ones = 0xFFFFFFFF;
  for (const std::uint64_t range : {1ULL, 3ULL, 1ULL << 32}) {
    EXPECT_EQ(portable_integer(0, 0, range), 0);
    EXPECT_EQ(portable_integer(ones, ones, range), range - 1);
  }
  for (const std::uint64_t range : {(1ULL << 32) + 1, ~0ULL, 0ULL}) {
    EXPECT_EQ(portable_integer(0, 0, 0, range), 0);
    EXPECT_EQ(portable_integer(ones, ones, ones, range), range - 1);
  }
}

TEST(RandomMath, BothFormsOfTheBernoulliRuleAgree) {
  for (const double p : {0.0, 0x1p-33, 0x1p-32, 0.3, 1 - 0x1p-53, 1.0}) {
    const std::uint64_t limit = portable_bernoulli_limit(p);
    for (const std::uint32_t word : {0U, low_word(limit - 1), low_word(limit), 0xFFFFFFFFU}) {
      EXPECT_EQ(portable_bernoulli(word, p), word < limit) << p << " " << word;
    }
  }
}

TEST(RandomMath, LaunchesAreWhatRepeatedHalvingGives) {
  for (const std::int64_t count : {2048, 2049, 4096, 4097, 8191, 8193, 16389, 100001}) {
    const GridLaunches launches{count, 2048, 1, 256, 4};
    std::uint64_t offset = count > 2048 ? 4 * ((count + 1023) / 1024) : 0;
    std::int64_t begin = 0;
    for (std::vector<std::int64_t> parts{count}; !parts.empty();) {
      const std::int64_t size = parts.back();
      parts.pop_back();
      if (size > 2048) {
        parts.insert(parts.end(), {size - size / 2, size / 2});
        continue;
      }
      for (const std::int64_t position : {begin, begin + size - 1}) {
        const GridLaunch launch = launches.at(position, 0);
        ASSERT_EQ(std::tuple(launch.begin, launch.end, launch.offset),
                  std::tuple(begin, begin + size, offset));
      }
      begin += size;
      offset += 4 * ((size + 1023) / 1024);
    }
    EXPECT_EQ(launches.increment(), offset);
  }
}

}  // namespace
}  // namespace samedice::math
