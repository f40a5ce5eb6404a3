#include <cublas_v2.h>

#include "math/convert.h"
#include "simt/memory.h"

namespace samedice::simt::runtime {

struct Blas {
  cudaStream_t stream = nullptr;
  cublasPointerMode_t mode = CUBLAS_POINTER_MODE_HOST;
};

namespace {

struct Matrix {
  const void* data;
  std::int64_t rows, columns, pitch;  // as stored
  bool transposed;

  // Null unless all of it is in one device allocation.
  template <class T>
  T* on_device() const {
    if (pitch < rows || memory_at(data) != Memory::device) return nullptr;
    return static_cast<T*>(on_host(data, ((columns - 1) * pitch + rows) * sizeof(T)));
  }
  std::int64_t at(std::int64_t i, std::int64_t j) const {
    return transposed ? i * pitch + j : j * pitch + i;
  }
};

template <class T, class Real>
Work product(Matrix a, Matrix b, Matrix c, const void* alpha, const void* beta) {
  return [=, times = *static_cast<const Real*>(alpha), kept = *static_cast<const Real*>(beta)] {
    const T* left = a.on_device<T>();
    const T* right = b.on_device<T>();
    Real* out = c.on_device<Real>();
    if (left == nullptr || right == nullptr || out == nullptr) return cudaErrorInvalidValue;
    for (std::int64_t i = 0; i < c.rows; ++i) {
      for (std::int64_t j = 0; j < c.columns; ++j) {
        Real sum = 0;
        for (std::int64_t k = 0; k < (a.transposed ? a.rows : a.columns); ++k) {
          sum += math::widen(left[a.at(i, k)]) * math::widen(right[b.at(k, j)]);
        }
        out[c.at(i, j)] = times * sum + (kept != 0 ? kept * out[c.at(i, j)] : 0);
      }
    }
    return cudaSuccess;
  };
}

}  // namespace

const char* cublasGetStatusString(cublasStatus_t status) {
  return status == CUBLAS_STATUS_SUCCESS ? "success" : "an unsupported value was passed";
}

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  return *handle = new Blas, CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasDestroy(cublasHandle_t handle) { return delete handle, CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasGetStream(cublasHandle_t handle, cudaStream_t* stream) {
  if (handle == nullptr) return CUBLAS_STATUS_INVALID_VALUE;
  return *stream = handle->stream, CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  return handle->stream = stream, CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasGetPointerMode(cublasHandle_t handle, cublasPointerMode_t* mode) {
  return *mode = handle->mode, CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasSetPointerMode(cublasHandle_t handle, cublasPointerMode_t mode) {
  return handle->mode = mode, CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmEx_64(cublasHandle_t handle, cublasOperation_t op_a,
                               cublasOperation_t op_b, std::int64_t m, std::int64_t n,
                               std::int64_t k, const void* alpha, const void* a,
                               cudaDataType a_type, std::int64_t lda, const void* b,
                               cudaDataType b_type, std::int64_t ldb, const void* beta, void* c,
                               cudaDataType c_type, std::int64_t ldc, cublasComputeType_t compute,
                               cublasGemmAlgo_t /*algorithm*/) {
  const bool wide = a_type == CUDA_R_64F;
  if (handle->mode != CUBLAS_POINTER_MODE_HOST || m < 1 || n < 1 || k < 1 || a_type != b_type ||
      c_type != (wide ? CUDA_R_64F : CUDA_R_32F) || wide != (compute == CUBLAS_COMPUTE_64F)) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  const Matrix left =
      op_a == CUBLAS_OP_T ? Matrix{a, k, m, lda, true} : Matrix{a, m, k, lda, false};
  const Matrix right =
      op_b == CUBLAS_OP_T ? Matrix{b, n, k, ldb, true} : Matrix{b, k, n, ldb, false};
  const auto make = wide                    ? product<double, double>
                    : a_type == CUDA_R_16F  ? product<Float16, float>
                    : a_type == CUDA_R_16BF ? product<BFloat16, float>
                                            : product<float, float>;
  const cudaError_t error =
      submit(handle->stream, make(left, right, {c, m, n, ldc, false}, alpha, beta));
  return error == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

}  // namespace samedice::simt::runtime
