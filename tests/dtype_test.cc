// Every 16-bit value, through the scalar conversions and through each instruction set's.
#include "samedice/dtype.h"

#include <bit>
#include <cmath>
#include <numeric>

#include "samedice/dropout.h"
#include "support/expect.h"
#include "support/tensor.h"

namespace samedice::test {
namespace {

SAMEDICE_ISA_SUITE(Conversion);

double decoded(std::uint32_t bits, DType dtype) {
  const int fraction_bits = dtype == DType::f16 ? 10 : 7;
  const int top = (1 << (15 - fraction_bits)) - 1;
  const int exponent = static_cast<int>(bits >> fraction_bits) & top;
  const double fraction = std::ldexp(bits & ((1u << fraction_bits) - 1), -fraction_bits);
  double size = std::ldexp(exponent == 0 ? 2 * fraction : 1 + fraction, exponent - top / 2);
  if (exponent == top) size = fraction == 0 ? INFINITY : NAN;
  return bits >> 15 == 1 ? -size : size;
}

// Dropout with p = 0 is a cast too, by kernels of its own, and the two must agree.
void cast(const ConstView& from, const View& to) {
  dropout(from, to, {.p = 0});
  Tensor copied(to.dtype, to.shape), dropped(to.dtype, to.shape);
  copy(from, copied.view());
  copy(to, dropped.view());
  EXPECT_TRUE(identical(copied.values(), dropped.values()));
}

TEST_P(Conversion, WidensEveryValueExactly) {
  std::vector<std::uint16_t> bits(65536);
  std::iota(bits.begin(), bits.end(), 0);
  for (const DType dtype : {DType::f16, DType::bf16}) {
    for (const DType to : floating_types) {
      std::vector<double> want;
      want.reserve(bits.size());
      for (const std::uint16_t value : bits) want.push_back(rounded(decoded(value, dtype), to));
      Tensor out(to, {65536});
      cast({bits.data(), Layout(dtype, {65536})}, out.view());
      EXPECT_TRUE(identical(out.values(), want)) << name_of(dtype) << " to " << name_of(to);
    }
  }
}

TEST_P(Conversion, RoundsToNearestEvenAroundEveryValue) {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    for (const DType from : {DType::f32, DType::f64}) {
      std::vector<double> values;
      for (std::uint32_t bits = 0; bits < 65536; ++bits) {
        const double value = decoded(bits, dtype);
        const double next = decoded(bits + 1, dtype);
        const double step = std::isfinite(next) ? next - value : value - decoded(bits - 1, dtype);
        const double middle = value + step / 2;
        // The last two are a hair from the tie, which rounding twice from f64 would miss.
        values.insert(values.end(),
                      {value, middle, middle * (1 + epsilon(from)), middle * (1 - epsilon(from))});
      }
      const Tensor input = Tensor::of(from, {4 * 65536}, values);
      std::vector<double> want = input.values();
      for (double& value : want) value = rounded(value, dtype);
      Tensor out(dtype, {4 * 65536});
      cast(input.view(), out.view());
      EXPECT_TRUE(identical(out.values(), want)) << name_of(from) << " to " << name_of(dtype);
    }
  }
}

TEST_P(Conversion, ANanWithAnyPayloadStaysOne) {
  std::vector<float> nans;
  for (int copy = 0; copy < 16; ++copy) {
    for (const std::uint32_t bits :
         {0x7F800001u, 0x7FFFFFFFu, 0xFFFFFFFFu, 0x7FFF8000u, 0xFF801000u}) {
      nans.push_back(std::bit_cast<float>(bits));
    }
  }
  for (const DType dtype : {DType::f16, DType::bf16}) {
    Tensor out(dtype, {80});
    out.fill([](auto) { return 0.0; });
    cast(View(nans.data(), {80}), out.view());
    EXPECT_TRUE(identical(out.values(), std::vector<double>(80, NAN)));
  }
}

// Tensor reads and writes through these, so the other tests stand on this one.
TEST(StorageTypes, RoundTripEveryValue) {
  for (std::uint32_t bits = 0; bits < 65536; ++bits) {
    const auto word = static_cast<std::uint16_t>(bits);
    const auto half = static_cast<float>(Float16{word});
    const auto brain = static_cast<float>(BFloat16{word});
    ASSERT_TRUE(identical({half, brain}, {decoded(bits, DType::f16), decoded(bits, DType::bf16)}));
    ASSERT_TRUE(std::isnan(half) || Float16::from(half).bits == word);
    ASSERT_TRUE(std::isnan(brain) || BFloat16::from(brain).bits == word);
  }
}

#if defined(__x86_64__) && (defined(__clang__) ? __clang_major__ >= 15 : __GNUC__ >= 12)
#define SAMEDICE_NATIVE_HALF _Float16
#elif defined(__aarch64__)
#define SAMEDICE_NATIVE_HALF __fp16
#endif
#ifdef SAMEDICE_NATIVE_HALF
TEST(StorageTypes, IncludeTheCompilersOwn) {
  const std::vector<float> values{1.5f, -0x1p-24f, 65504};
  std::vector<SAMEDICE_NATIVE_HALF> halves(3);
  copy(values, halves);
  EXPECT_EQ(std::vector<float>(halves.begin(), halves.end()), values);
}
#endif

}  // namespace
}  // namespace samedice::test
