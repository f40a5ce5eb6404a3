#include <cublas_v2.h>
#include <cuda_runtime.h>
cublasHandle_t cublas = nullptr;
cudaStream_t stream = nullptr;
const samedice::View hidden, weight, target, loss, grad_hidden, grad_weight;
