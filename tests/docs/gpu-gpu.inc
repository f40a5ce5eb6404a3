#include <cublas_v2.h>
const std::int64_t rows = 4, classes = 10;
cublasHandle_t cublas = nullptr;
void* const stream = nullptr;
std::byte* const workspace = nullptr;
const samedice::View hidden, weight, logits, target, loss, grad_hidden, grad_weight;
const std::span<std::uint8_t> mask;
