#include <stdexcept>

#include "conformance/linear_cross_entropy.h"
#include "samedice/cublas_multiply.h"
#include "support/expect.h"

namespace samedice::test {

TEST(CublasMultiply, RefusesMatricesOnTheHostAndReportsFailures) {
  MatrixProduct product{};
  const auto call = [&] { cublas_multiply(nullptr)(product); };
  EXPECT_TRUE(refuses(call, Error::Kind::value, {"use cblas_multiply"}));
  product.cuda.emplace();
  EXPECT_TRUE(refuses(call, Error::Kind::device, {"cuBLAS failed"}));
}

MatrixMultiply any_multiply(Rng& /*rng*/) {
  static cublasHandle_t handle = nullptr;
  if (handle == nullptr && cublasCreate(&handle) != CUBLAS_STATUS_SUCCESS) {
    throw std::runtime_error("cuBLAS did not start; " + cuda_devices().why_none);
  }
  // The multiply must work with either mode, and leave it and the stream as they were.
  cublasSetPointerMode(handle, CUBLAS_POINTER_MODE_DEVICE);
  return [multiply = cublas_multiply(handle)](const MatrixProduct& product) {
    multiply(product);
    cudaStream_t stream = nullptr;
    cublasPointerMode_t mode{};
    cublasGetStream(handle, &stream);
    cublasGetPointerMode(handle, &mode);
    EXPECT_TRUE(stream == nullptr && mode == CUBLAS_POINTER_MODE_DEVICE);
  };
}

}  // namespace samedice::test
