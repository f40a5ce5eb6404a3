// What needs no GPU: streaming stores, and the checks that come before any back end.
#include "samedice/philox.h"
#include "support/expect.h"
#include "support/tensor.h"

namespace samedice::test {
namespace {

SAMEDICE_ISA_SUITE(Philox);

TEST_P(Philox, LargeOutputsEqualSmallOnes) {
  constexpr std::int64_t piece = 1 << 20;
  for (const int misalign : {0, 1, 4}) {
    std::vector<std::uint32_t> whole(7 * piece + 4), pieces(whole.size());
    philox(View(whole.data() + misalign, {7 * piece}));
    for (std::uint32_t k = 0; k < 7; ++k) {
      philox(View(pieces.data() + misalign + k * piece, {piece}),
             {.counter = {k << 18}, .streaming = k % 2 == 1});
    }
    EXPECT_TRUE(whole == pieces);
  }
}

TEST(PhiloxInput, IsRefusedWithNothingWritten) {
  Tensor out(DType::u32, {2, 8});
  const auto value = Error::Kind::value;
  EXPECT_TRUE(
      refuses([&] { philox(out.view(), {.rounds = 8}); }, value, {"rounds is 8", "7 or 10"}));
  for (const std::int64_t stride : {4, 10, -8}) {
    EXPECT_TRUE(refuses([&] { philox(out.view(), {.stride = stride}); }, value,
                        {"stride is", "8 columns"}));
  }
  EXPECT_TRUE(
      refuses([&] { philox(out.view(), {.stride = std::int64_t{1} << 62}); }, value, {"2^60"}));
  EXPECT_TRUE(out.untouched());
  EXPECT_TRUE(refuses(
      [] {
        philox(Tensor(DType::u32, {2, 6}).view(), {.stride = 8});
      },
      value, {"[2, 6]"}));
  EXPECT_TRUE(refuses([] { philox(Tensor(DType::f64, {4}).view()); }, Error::Kind::type,
                      {"float64", "uint32"}));
}

}  // namespace
}  // namespace samedice::test
