#include <algorithm>

#include "conformance/linear_cross_entropy.h"
#include "support/expect.h"

#ifdef SAMEDICE_TEST_CBLAS
#include "samedice/cblas_multiply.h"
#endif

namespace samedice::test {
namespace {

using std::int64_t;

template <class Real>
void multiply_as(const MatrixProduct& p) {
  const auto* a = static_cast<const Real*>(p.a);
  const auto* b = static_cast<const Real*>(p.b);
  for (int64_t i = 0; i < p.m; ++i) {
    for (int64_t j = 0; j < p.n; ++j) {
      Real& c = static_cast<Real*>(p.c)[i * p.ldc + j];
      double sum = p.accumulate ? c : 0;
      for (int64_t k = 0; k < p.k; ++k) {
        sum += double{a[p.transpose_a ? k * p.lda + i : i * p.lda + k]} *
               b[p.transpose_b ? j * p.ldb + k : k * p.ldb + j];
      }
      c = static_cast<Real>(sum);
    }
  }
}

// Holds the library to what a BLAS demands.
void plain_multiply(const MatrixProduct& p) {
  ASSERT_GE(std::min({p.m, p.n, p.k}), 1);
  ASSERT_GE(p.lda, p.transpose_a ? p.m : p.k);
  ASSERT_GE(p.ldb, p.transpose_b ? p.k : p.n);
  ASSERT_GE(p.ldc, p.n);
  p.dtype == DType::f64 ? multiply_as<double>(p) : multiply_as<float>(p);
}

#ifdef SAMEDICE_TEST_CBLAS
TEST(CblasMultiply, RefusesMatricesOnAGpu) {
  MatrixProduct product{};
  product.cuda.emplace();
  EXPECT_TRUE(
      refuses([&] { cblas_multiply(product); }, Error::Kind::value, {"use cublas_multiply"}));
}
#endif

}  // namespace

MatrixMultiply any_multiply([[maybe_unused]] Rng& rng) {
#ifdef SAMEDICE_TEST_CBLAS
  if (coin(rng)) return cblas_multiply;
#endif
  return plain_multiply;
}

}  // namespace samedice::test
