#include <algorithm>
#include <array>
#include <random>

#include "support.h"
#include "support/reference_philox.h"

namespace {

using namespace AscendC;
using PhiloxRandomTest = Kernel;
using Words = std::vector<uint32_t>;

constexpr PhiloxKey zero_key = {0, 0};
constexpr PhiloxCounter zero_counter = {0, 0, 0, 0};

// Number `index` of the sequence.
uint32_t reference(int rounds, const PhiloxKey& key, const PhiloxCounter& counter, uint64_t index) {
  const auto join = [](const uint32_t* words) { return uint64_t{words[1]} << 32 | words[0]; };
  const uint64_t low = join(counter) + index / 4;
  const uint64_t high = join(counter + 2) + (low < index / 4 ? 1 : 0);
  return samedice::test::reference_philox(join(key), low, high, rounds)[index % 4];
}

TEST_F(PhiloxRandomTest, BothModesGiveTheSixPublishedNumbers) {
  Scratch<float> continuous(1024);
  Scratch<float> strided(1024);
  PhiloxRandom<10>(continuous.local, zero_key, zero_counter, 1024);
  PhiloxRandom<10>(strided.local, zero_key, zero_counter, PhiloxRandomParams{32, 32, 32});
  const std::vector<float> x = continuous.values(1024);
  EXPECT_EQ(
      (std::array{x[0], x[1], x[2], x[1021], x[1022], x[1023]}),
      (std::array{0.31179297F, 0.8263413F, 0.6849456F, 0.10521233F, 0.29894042F, 0.96700084F}));
  EXPECT_EQ(strided.values(1024), x);
}

TEST_F(PhiloxRandomTest, SevenRoundsAreTheDefault) {
  const PhiloxKey key = {0xa4093822, 0x299f31d0};
  const PhiloxCounter counter = {0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344};
  Scratch<uint32_t> words(4);
  PhiloxRandom(words.local, key, counter, 4);
  EXPECT_EQ(words.values(4), (Words{0x4dfccaba, 0x190a87f0, 0xc47362ba, 0xb6b5242a}));
  PhiloxRandom(words.local, zero_key, zero_counter, {4, 1, 4});
  EXPECT_EQ(words.values(4), (Words{0x5f6fb709, 0x0d893f64, 0x4f121f81, 0x4f730a48}));

  Scratch<int32_t> integers(4);
  PhiloxRandom<10, int32_t>(integers.local, key, counter, uint16_t{4});
  EXPECT_EQ(integers.local.GetValue(0), static_cast<int32_t>(0xd16cfe09));
}

TEST_F(PhiloxRandomTest, TwoStridedCallsSplitTheSequenceByColumns) {
  Scratch<uint32_t> whole(32);
  Scratch<uint32_t> halves(32);
  PhiloxRandom<10>(whole.local, zero_key, zero_counter, 32);
  PhiloxRandom<10>(halves.local, zero_key, zero_counter, {8, 4, 4});
  PhiloxRandom<10>(halves.local[16], zero_key, {1, 0, 0, 0}, {8, 4, 4});
  for (int i = 0; i < 32; ++i) {
    EXPECT_EQ(halves.local.GetValue(i % 8 / 4 * 16 + i / 8 * 4 + i % 4), whole.local.GetValue(i));
  }
}

TEST_F(PhiloxRandomTest, TakesTheLargestCount) {
  Scratch<uint32_t> words(65536);
  words.local.SetValue(65535, 7);
  PhiloxRandom(words.local, zero_key, zero_counter, 65535);
  EXPECT_EQ(words.local.GetValue(65534), reference(7, zero_key, zero_counter, 65534));
  EXPECT_EQ(words.local.GetValue(65535), 7U);
}

// The library puts fills off until they are read. No order of calls may be able to tell.
TEST_F(PhiloxRandomTest, RandomCallsMatchAPlainArray) {
  constexpr int size = 128;
  std::mt19937 random(1);
  const auto below = [&](uint32_t bound) { return static_cast<uint32_t>(random() % bound); };
  for (int trial = 0; trial < 400; ++trial) {
    Scratch<uint32_t> scratch(size);
    Words model(size, 0xFFFFFFFF);
    const uint32_t* raw = trial % 8 == 0 ? scratch.local.GetPhyAddr() : nullptr;
    for (int call = 0; call < 12; ++call) {
      const uint32_t first = 8 * below(2);
      const uint32_t count = below(2) != 0 ? 8 * below(5) : below(40);
      const PhiloxKey key = {below(UINT32_MAX), below(UINT32_MAX)};
      const PhiloxCounter counter = {~below(8), ~below(2), ~below(2), ~below(2)};  // about to carry
      const LocalTensor<uint32_t> view = scratch.local[first];
      switch (below(6)) {
        case 0:
          PhiloxRandom<10>(view, key, counter, count);
          for (uint32_t i = 0; i < count; ++i) model[first + i] = reference(10, key, counter, i);
          break;
        case 1: {
          const uint32_t column = 4 + 4 * below(2);
          const PhiloxRandomParams params{column + 4 * below(3), 1 + below(4), column};
          PhiloxRandom(view, key, counter, params);
          for (uint32_t i = 0; i < params.row * column; ++i) {
            model[first + i] = reference(7, key, counter, i / column * params.stride + i % column);
          }
          break;
        }
        case 2:
          view.SetValue(count, model[first + count] = key[0]);
          break;
        case 3:
          DataCopy(scratch.local[64], view, 32);
          std::copy_n(model.begin() + first, 32, model.begin() + 64);
          break;
        default: {
          Words out(count + 1, 0);
          DataCopyPad(global_of(out), view, {1, 4 * count});
          ASSERT_TRUE(std::equal(out.begin(), out.end() - 1, model.begin() + first)) << trial;
          ASSERT_EQ(out.back(), 0U);
        }
      }
      ASSERT_TRUE(raw == nullptr || std::equal(model.begin(), model.end(), raw)) << trial;
    }
    ASSERT_EQ(scratch.values(size), model) << trial;
  }
}

TEST_F(PhiloxRandomTest, RefusesBadArgumentsAndWritesNothing) {
  Scratch<uint32_t> scratch(64);
  const Words before = scratch.values(64);
  const auto call = [&](const LocalTensor<uint32_t>& local, const auto& size, const char* words) {
    PhiloxRandom(local, zero_key, zero_counter, size);
    EXPECT_TRUE(faulted(words)) << words;
  };
  using Params = PhiloxRandomParams;
  call(scratch.local[1], 8, "misaligned: it starts at byte 4");
  call(scratch.local[4], Params{4, 1, 4}, "misaligned");
  call(scratch.local, 65, "too short: it holds 64 elements, and 65 are needed");
  call(scratch.local[8], 57, "too short: it holds 56");
  call(scratch.local[72], 1, "too short: it holds 0");
  call(scratch.local[-8], 1, "too short");
  call(scratch.local, 65536, "count is 65536");
  call(scratch.local, -1, "count is -1");
  call({}, 8, "has no buffer");
  call(scratch.local, Params{8, 9, 8}, "too short");
  call(scratch.local, Params{65536, 65536, 65536}, "4294967296 are needed");
  call(scratch.local, Params{8, 0, 4}, "row * column must be greater than 0");
  call(scratch.local, Params{8, 4, 0}, "row * column must be greater than 0");
  call(scratch.local, Params{8, 2, 6}, "column is 6; it must be a multiple of 4");
  call(scratch.local, Params{10, 2, 8}, "stride is 10; it must be a multiple of 4");
  call(scratch.local, Params{4, 2, 8}, "stride is 4; it must be at least column");
  EXPECT_EQ(scratch.values(64), before);
}

}  // namespace
