// Two training steps of dropout through cuDNN's interface, then the second step again from a
// checkpoint of the generator. Nothing here is particular to samedice.
#include <cuda_runtime.h>
#include <cudnn.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

namespace {

constexpr int count = 12;
constexpr size_t bytes = count * sizeof(float);
constexpr float dropout = 0.25F;

void check(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  char cause[256];
  cudnnGetLastErrorString(cause, sizeof cause);
  std::fprintf(stderr, "%s: %s\n", cudnnGetErrorString(status), cause);
  std::exit(EXIT_FAILURE);
}

void check(cudaError_t error) {
  if (error == cudaSuccess) return;
  std::fprintf(stderr, "%s\n", cudaGetErrorString(error));
  std::exit(EXIT_FAILURE);
}

void* on_device(size_t size, const void* contents = nullptr) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, size));
  if (contents != nullptr) check(cudaMemcpy(memory, contents, size, cudaMemcpyHostToDevice));
  return memory;
}

void print(const char* label, const void* tensor) {
  std::vector<float> values(count);
  check(cudaMemcpy(values.data(), tensor, bytes, cudaMemcpyDeviceToHost));
  std::printf("%-10s", label);
  for (const float value : values) std::printf(" %2.0f", value);
  std::printf("\n");
}

}  // namespace

int main() {
  cudnnHandle_t handle;
  cudnnTensorDescriptor_t tensor;
  cudnnDropoutDescriptor_t descriptor;
  check(cudnnCreate(&handle));
  check(cudnnCreateTensorDescriptor(&tensor));
  check(cudnnCreateDropoutDescriptor(&descriptor));
  check(cudnnSetTensor4dDescriptor(tensor, CUDNN_TENSOR_NCHW, CUDNN_DATA_FLOAT, 1, 3, 2, 2));

  size_t states_bytes;
  size_t reserve_bytes;
  check(cudnnDropoutGetStatesSize(handle, &states_bytes));
  check(cudnnDropoutGetReserveSpaceSize(tensor, &reserve_bytes));
  void* states = on_device(states_bytes);
  void* reserve = on_device(reserve_bytes);
  void* x = on_device(bytes, std::vector<float>(count, 3).data());
  void* dy = on_device(bytes, std::vector<float>(count, 30).data());
  void* y = on_device(bytes);
  void* dx = on_device(bytes);

  const auto step = [&](const char* label) {
    check(cudnnDropoutForward(handle, descriptor, tensor, x, tensor, y, reserve, reserve_bytes));
    check(cudnnDropoutBackward(handle, descriptor, tensor, dy, tensor, dx, reserve, reserve_bytes));
    print(label, y);
    print("  gradient", dx);
  };

  check(cudnnSetDropoutDescriptor(descriptor, handle, dropout, states, states_bytes, 1234));
  step("step 1");
  std::vector<char> checkpoint(states_bytes);
  check(cudaMemcpy(checkpoint.data(), states, states_bytes, cudaMemcpyDeviceToHost));
  step("step 2");

  void* restored = on_device(states_bytes, checkpoint.data());
  check(cudnnRestoreDropoutDescriptor(descriptor, handle, dropout, restored, states_bytes, 0));
  step("restored");

  for (void* memory : {states, restored, reserve, x, y, dx, dy}) check(cudaFree(memory));
  check(cudnnDestroyDropoutDescriptor(descriptor));
  check(cudnnDestroyTensorDescriptor(tensor));
  check(cudnnDestroy(handle));
}
