// A MatrixMultiply on cuBLAS. libsamedice does not link to it and samedice.h leaves this header
// out: a program that includes it links with -lcublas itself.
#pragma once

#include <cublas_v2.h>

#include <cstdint>
#include <string>

#include "samedice/error.h"
#include "samedice/linear_cross_entropy.h"

namespace samedice {

// The handle is for the device of the calls, and outlives them. Its math mode applies, TF32
// included. Its stream and pointer mode are set for each product and put back afterwards; give it
// the calls' stream if it has a workspace of yours, which cuBLAS forgets at a change of stream.
inline MatrixMultiply cublas_multiply(cublasHandle_t handle) {
  return [handle](const MatrixProduct& p) {
    if (!p.cuda) {
      throw Error(
          Error::Kind::value,
          "cublas_multiply: the call's options have no cuda; on the CPU use cblas_multiply");
    }
    const auto require = [](cublasStatus_t status) {
      if (status == CUBLAS_STATUS_SUCCESS) return;
      throw Error(Error::Kind::device,
                  std::string("cublas_multiply: cuBLAS failed: ") + cublasGetStatusString(status));
    };
    cudaStream_t own_stream = nullptr;
    cublasPointerMode_t own_mode{};
    require(cublasGetStream(handle, &own_stream));
    require(cublasGetPointerMode(handle, &own_mode));
    const auto stream = static_cast<cudaStream_t>(p.cuda->stream);
    if (stream != own_stream) require(cublasSetStream(handle, stream));
    cublasSetPointerMode(handle, CUBLAS_POINTER_MODE_HOST);

    const bool wide = p.dtype == DType::f64;
    const cudaDataType result = wide ? CUDA_R_64F : CUDA_R_32F;
    const cudaDataType operand = p.dtype == DType::f16    ? CUDA_R_16F
                                 : p.dtype == DType::bf16 ? CUDA_R_16BF
                                                          : result;
    const float singles[] = {0, 1};
    const double doubles[] = {0, 1};
    const auto number = [&](bool one) -> const void* {
      if (wide) return &doubles[one ? 1 : 0];
      return &singles[one ? 1 : 0];
    };
    // cuBLAS is column-major, so this is the transposed product.
    const cublasStatus_t status =
        cublasGemmEx_64(handle, p.transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N,
                        p.transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N, p.n, p.m, p.k, number(true), p.b,
                        operand, p.ldb, p.a, operand, p.lda, number(p.accumulate), p.c, result,
                        p.ldc, wide ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
    cublasSetPointerMode(handle, own_mode);
    if (stream != own_stream) cublasSetStream(handle, own_stream);
    require(status);
  };
}

}  // namespace samedice
