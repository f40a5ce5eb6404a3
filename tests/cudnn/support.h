#pragma once

#include <cudnn.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <string>
#include <vector>

#ifndef SAMEDICE_CUDNN
#error "These are NVIDIA's headers, not the ones under test"
#endif

#ifdef SAMEDICE_CUDA_STAND_IN
inline constexpr bool on_gpu = false;
#else
inline constexpr bool on_gpu = true;
#endif

// For cudnnStatus_t and cudaError_t alike.
#define ASSERT_OK(call) ASSERT_EQ(static_cast<int>(call), 0)
#define EXPECT_OK(call) EXPECT_EQ(static_cast<int>(call), 0)

inline testing::AssertionResult failed_with(int got, int wanted, const std::string& cause,
                                            const std::string& words) {
  if (got == wanted && cause.find(words) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "got " << got << ", \"" << cause << '"';
}

// Whether a call failed with this status, and with these words in its cause.
inline testing::AssertionResult refused(cudnnStatus_t status, const std::string& words,
                                        cudnnStatus_t wanted = CUDNN_STATUS_BAD_PARAM) {
  char cause[512];
  cudnnGetLastErrorString(cause, sizeof cause);
  return failed_with(status, wanted, cause, words);
}

#ifdef SAMEDICE_CUDA_STAND_IN
inline testing::AssertionResult refused(cudaError_t error, const std::string& words,
                                        cudaError_t wanted = cudaErrorInvalidValue) {
  return failed_with(error, wanted, samedice_cuda_last_cause(), words);
}
#endif

// Both wait for the device.
void copy_bytes(void* to, const void* from, std::size_t bytes);
template <class T>
std::vector<T> download(const void* data, std::size_t count) {
  std::vector<T> values(count);
  copy_bytes(values.data(), data, count * sizeof(T));
  return values;
}

using Bytes = std::vector<std::uint8_t>;
using Floats = std::vector<float>;

// A handle, a descriptor seeded at dropout 0.5, and 96 ones in x. It frees what its helpers make.
class Dropout : public testing::Test {
 protected:
  static constexpr int count = 96;
  static constexpr unsigned long long seed = 0x123456789ABCDEF0;

  void SetUp() override;
  void TearDown() override;

  // Memory for the device, filled with `byte`.
  void* allocate(std::size_t bytes, int byte = 0xAB);
  cudaError_t release(void* memory);
  float* floats(float value, int size = count);
  cudnnTensorDescriptor_t tensor(const std::vector<int>& dims, const std::vector<int>& strides,
                                 cudnnDataType_t type = CUDNN_DATA_FLOAT);
  cudnnDropoutDescriptor_t new_descriptor();

  // x to y, and x as the gradient to dx. A null reserve space has size 0.
  cudnnStatus_t forward(void* space, cudnnDropoutDescriptor_t with = nullptr);
  cudnnStatus_t backward(void* space, cudnnDropoutDescriptor_t with = nullptr);

  static Floats values(const float* data) { return download<float>(data, count); }
  // What the native call makes of 96 ones at this offset.
  static Floats native(std::uint64_t offset, double p = 0.5);

  cudnnHandle_t handle = nullptr;
  cudnnDropoutDescriptor_t descriptor = nullptr;
  cudnnTensorDescriptor_t packed = nullptr;
  std::size_t states_bytes = 0;
  std::size_t reserve_bytes = 0;
  void* states = nullptr;
  void* reserve = nullptr;
  float* x = nullptr;
  float* y = nullptr;
  float* dx = nullptr;

 private:
  std::vector<void*> memory_;
  std::vector<cudnnTensorDescriptor_t> tensors_;
  std::vector<cudnnDropoutDescriptor_t> descriptors_;
};
