// The caller's floating-point modes change no result, and are left as they were.
#include <cfenv>

#include "samedice/samedice.h"
#include "support/expect.h"
#include "support/tensor.h"

namespace samedice::test {
namespace {

SAMEDICE_ISA_SUITE(CallersModes);

// Rounds upwards and flushes subnormal numbers.
void set_own_modes(bool odd) {
  std::fenv_t modes;
  std::fesetenv(FE_DFL_ENV);
  std::fesetround(odd ? FE_UPWARD : FE_TONEAREST);
  std::fegetenv(&modes);
#if defined(__x86_64__)
  modes.__mxcsr |= odd ? 0x8040 : 0;
#elif defined(__aarch64__)
  modes.__fpcr |= odd ? 1 << 24 : 0;
#endif
  std::fesetenv(&modes);
}

void set_odd_modes(bool odd) {
  set_own_modes(odd);  // LLVM's OpenMP puts this thread's back after a region
#pragma omp parallel
  set_own_modes(odd);
}

std::vector<Tensor> results(bool odd) {
  const Dims shape{64, 1024};
  set_odd_modes(false);
  Tensor tiny(DType::f32, shape), target(DType::i64, {64});
  tiny.fill([](std::int64_t i) { return 1e-43 * static_cast<double>(i); });
  target.fill([](std::int64_t i) { return static_cast<double>(i); });
  std::vector<Tensor> out(4, Tensor(DType::f32, shape));
  set_odd_modes(odd);
  dropout(tiny.view(), out[0].view(), {.p = 0.1});
  uniform(out[1].view(), 0, 1e-39, {});
  normal(out[2].view(), 0, 30, {});
  cross_entropy(out[2].view(), target.view(), {.grad = out[3].view()});
  const volatile float least = 1e-45f;
  EXPECT_EQ(least * 2 == 0, odd);
  set_odd_modes(false);
  return out;
}

TEST_P(CallersModes, ChangeNothing) {
  const std::vector<Tensor> got = results(true), want = results(false);
  for (std::size_t k = 0; k < want.size(); ++k) {
    EXPECT_TRUE(identical(got[k].values(), want[k].values())) << k;
  }
}

}  // namespace
}  // namespace samedice::test
