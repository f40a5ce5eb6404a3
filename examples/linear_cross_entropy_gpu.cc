// The loss and the weight's gradient of a bfloat16 output layer on a GPU, with cuBLAS's products.
//   nvcc -std=c++20 linear_cross_entropy_gpu.cc -I$PREFIX/include -L$PREFIX/lib -lsamedice -lcublas
#include <cuda_runtime.h>
#include <samedice/cublas_multiply.h>
#include <samedice/samedice.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <vector>

namespace {

void check(bool good, const char* cause) {
  if (good) return;
  std::fprintf(stderr, "%s\n", cause);
  std::exit(EXIT_FAILURE);
}

void check(cudaError_t status) { check(status == cudaSuccess, cudaGetErrorString(status)); }

// Filled with zeros.
template <class T>
T* on_gpu(std::int64_t count) {
  T* memory = nullptr;
  check(cudaMalloc(&memory, count * sizeof(T)));
  check(cudaMemsetAsync(memory, 0, count * sizeof(T), nullptr));
  return memory;
}

}  // namespace

int main() {
  using namespace samedice;
  const CudaDevices devices = cuda_devices();
  check(devices.count > 0, devices.why_none.c_str());
  cublasHandle_t cublas = nullptr;
  check(cublasCreate(&cublas) == CUBLAS_STATUS_SUCCESS, "cuBLAS did not start");

  constexpr std::int64_t tokens = 64, width = 16, classes = 1000;
  const View hidden(on_gpu<BFloat16>(tokens * width), {tokens, width});
  const View weight(on_gpu<BFloat16>(classes * width), {classes, width});
  const View grad(on_gpu<float>(classes * width), {classes, width});
  const View target(on_gpu<std::int64_t>(tokens), {tokens});
  const View loss(on_gpu<float>(1), {1});
  const std::vector<BFloat16> ones(tokens * width, BFloat16::from(1));
  check(cudaMemcpy(hidden.data, ones.data(), ones.size() * 2, cudaMemcpyHostToDevice));

  const LinearLogits logits{.input = hidden, .weight = weight, .multiply = cublas_multiply(cublas)};
  const LinearCrossEntropyOutputs outputs{.loss = loss, .grad = {.weight = grad}};
  const std::int64_t bytes = cuda_workspace_bytes(logits, target, outputs.grad);
  const std::span<std::byte> workspace(on_gpu<std::byte>(bytes), bytes);
  linear_cross_entropy(logits, target, outputs, {.cuda = Cuda{.workspace = workspace}});

  float results[2];
  check(cudaMemcpy(&results[0], loss.data, sizeof(float), cudaMemcpyDeviceToHost));
  check(cudaMemcpy(&results[1], grad.data, sizeof(float), cudaMemcpyDeviceToHost));
  std::printf("loss %.3f, gradient %.2f\n", results[0], results[1]);

  for (const View& tensor : {hidden, weight, grad, target, loss}) check(cudaFree(tensor.data));
  check(cudaFree(workspace.data()));
  cublasDestroy(cublas);
}
