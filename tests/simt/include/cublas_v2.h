// The part of cuBLAS that samedice/cublas_multiply.h uses, on the simulated GPU.
#pragma once

#include <cstdint>

#include "cuda_runtime.h"
#include "library_types.h"

namespace samedice::simt::runtime {

enum cublasStatus_t { CUBLAS_STATUS_SUCCESS, CUBLAS_STATUS_INVALID_VALUE };
enum cublasPointerMode_t { CUBLAS_POINTER_MODE_HOST, CUBLAS_POINTER_MODE_DEVICE };
enum cublasOperation_t { CUBLAS_OP_N, CUBLAS_OP_T };
enum cublasComputeType_t { CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_64F };
enum cublasGemmAlgo_t { CUBLAS_GEMM_DEFAULT };
using cublasHandle_t = struct Blas*;

SAMEDICE_API const char* cublasGetStatusString(cublasStatus_t status);
SAMEDICE_API cublasStatus_t cublasCreate(cublasHandle_t* handle);
SAMEDICE_API cublasStatus_t cublasDestroy(cublasHandle_t handle);
SAMEDICE_API cublasStatus_t cublasGetStream(cublasHandle_t handle, cudaStream_t* stream);
SAMEDICE_API cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream);
SAMEDICE_API cublasStatus_t cublasGetPointerMode(cublasHandle_t handle, cublasPointerMode_t* mode);
SAMEDICE_API cublasStatus_t cublasSetPointerMode(cublasHandle_t handle, cublasPointerMode_t mode);

// Column-major.
SAMEDICE_API cublasStatus_t cublasGemmEx_64(cublasHandle_t handle, cublasOperation_t op_a,
                                            cublasOperation_t op_b, std::int64_t m, std::int64_t n,
                                            std::int64_t k, const void* alpha, const void* a,
                                            cudaDataType a_type, std::int64_t lda, const void* b,
                                            cudaDataType b_type, std::int64_t ldb, const void* beta,
                                            void* c, cudaDataType c_type, std::int64_t ldc,
                                            cublasComputeType_t compute,
                                            cublasGemmAlgo_t algorithm);

}  // namespace samedice::simt::runtime
