#include "support.h"

#include <algorithm>

#include "samedice/dropout.h"

void copy_bytes(void* to, const void* from, std::size_t bytes) {
  EXPECT_OK(cudaDeviceSynchronize());
  EXPECT_OK(cudaMemcpy(to, from, bytes, cudaMemcpyDefault));
}

void Dropout::SetUp() {
  ASSERT_OK(cudnnCreate(&handle));
  packed = tensor({2, 3, 4, 4}, {48, 16, 4, 1});
  ASSERT_OK(cudnnDropoutGetStatesSize(handle, &states_bytes));
  ASSERT_OK(cudnnDropoutGetReserveSpaceSize(packed, &reserve_bytes));
  states = allocate(states_bytes);
  reserve = allocate(reserve_bytes);
  x = floats(1);
  y = floats(-1);
  dx = floats(-1);
  descriptor = new_descriptor();
  ASSERT_OK(cudnnSetDropoutDescriptor(descriptor, handle, 0.5F, states, states_bytes, seed));
}

void Dropout::TearDown() {
  // The handle first, as some programs do.
  EXPECT_OK(cudnnDestroy(handle));
  for (cudnnTensorDescriptor_t each : tensors_) EXPECT_OK(cudnnDestroyTensorDescriptor(each));
  for (cudnnDropoutDescriptor_t each : descriptors_) EXPECT_OK(cudnnDestroyDropoutDescriptor(each));
#ifdef SAMEDICE_CUDA_STAND_IN
  EXPECT_OK(cudaDeviceReset());
#else
  for (void* memory : memory_) EXPECT_OK(cudaFree(memory));
#endif
}

void* Dropout::allocate(std::size_t bytes, int byte) {
  void* memory = nullptr;
#ifdef SAMEDICE_CUDA_STAND_IN
  EXPECT_OK(cudaMallocManaged(&memory, bytes));
#else
  EXPECT_OK(cudaMalloc(&memory, bytes));
#endif
  EXPECT_OK(cudaMemsetAsync(memory, byte, bytes, nullptr));
  return memory_.emplace_back(memory);
}

cudaError_t Dropout::release(void* memory) {
  std::erase(memory_, memory);
  return cudaFree(memory);
}

float* Dropout::floats(float value, int size) {
  auto* data = static_cast<float*>(allocate(size * sizeof(float)));
  copy_bytes(data, Floats(size, value).data(), size * sizeof(float));
  return data;
}

cudnnTensorDescriptor_t Dropout::tensor(const std::vector<int>& dims,
                                        const std::vector<int>& strides, cudnnDataType_t type) {
  EXPECT_OK(cudnnCreateTensorDescriptor(&tensors_.emplace_back()));
  EXPECT_OK(cudnnSetTensorNdDescriptor(tensors_.back(), type, static_cast<int>(dims.size()),
                                       dims.data(), strides.data()));
  return tensors_.back();
}

cudnnDropoutDescriptor_t Dropout::new_descriptor() {
  EXPECT_OK(cudnnCreateDropoutDescriptor(&descriptors_.emplace_back()));
  return descriptors_.back();
}

cudnnStatus_t Dropout::forward(void* space, cudnnDropoutDescriptor_t with) {
  return cudnnDropoutForward(handle, with != nullptr ? with : descriptor, packed, x, packed, y,
                             space, space != nullptr ? reserve_bytes : 0);
}

cudnnStatus_t Dropout::backward(void* space, cudnnDropoutDescriptor_t with) {
  return cudnnDropoutBackward(handle, with != nullptr ? with : descriptor, packed, x, packed, dx,
                              space, space != nullptr ? reserve_bytes : 0);
}

Floats Dropout::native(std::uint64_t offset, double p) {
  Floats data(count, 1);
  const samedice::View view(data.data(), {count});
  samedice::dropout(view, view, {.p = p, .seed = seed, .offset = offset});
  return data;
}
