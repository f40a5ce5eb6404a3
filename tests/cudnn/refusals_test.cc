// Bad input.
#include <cmath>

#include "support.h"

namespace {

using Refusals = Dropout;

TEST_F(Refusals, BadPassesWriteNothingAndDrawNothing) {
  cudnnTensorDescriptor_t fresh = nullptr;
  ASSERT_OK(cudnnCreateTensorDescriptor(&fresh));
  cudnnTensorDescriptor_t nhwc = tensor({2, 3, 4, 4}, {48, 1, 12, 3});
  cudnnTensorDescriptor_t halves = tensor({2, 48}, {48, 1}, CUDNN_DATA_HALF);
  cudnnTensorDescriptor_t integers = tensor({2, 48}, {48, 1}, CUDNN_DATA_INT32);
  cudnnTensorDescriptor_t small = tensor({2, 8}, {8, 1});
  float* freed = floats(0);
  ASSERT_OK(cudaFree(freed));

  for (const auto pass : {cudnnDropoutForward, cudnnDropoutBackward}) {
    const auto tensors = [&](auto in_desc, const void* in, auto out_desc, void* out) {
      return pass(handle, descriptor, in_desc, in, out_desc, out, reserve, reserve_bytes);
    };
    EXPECT_TRUE(refused(tensors(nullptr, x, packed, y), "desc is null"));
    EXPECT_TRUE(refused(tensors(packed, x, fresh, y), "desc has not been set"));
    EXPECT_TRUE(refused(tensors(packed, nullptr, packed, y), " is null"));
    EXPECT_TRUE(refused(tensors(packed, x, packed, nullptr), " is null"));
    EXPECT_TRUE(refused(tensors(packed, x, small, y), "element counts must be equal"));
    EXPECT_TRUE(refused(tensors(packed, x, halves, y), "data types must be equal"));
    EXPECT_TRUE(refused(tensors(integers, x, integers, y), "INT32", CUDNN_STATUS_NOT_SUPPORTED));
    EXPECT_TRUE(refused(tensors(packed, y, nhwc, y), "in place"));
    EXPECT_TRUE(refused(tensors(small, y, small, y + 4), "overlap"));
    EXPECT_TRUE(refused(tensors(small, x, tensor({2, 8}, {4, 1}), y), "overlap"));
    EXPECT_TRUE(refused(tensors(small, reinterpret_cast<char*>(x) + 2, small, y), "misaligned"));
    EXPECT_TRUE(refused(tensors(packed, x + 1, packed, y), "runs past the end of its allocation"));
    EXPECT_TRUE(refused(tensors(packed, x, tensor({2, 48}, {49, 1}), y), "runs past the end"));
    EXPECT_TRUE(refused(tensors(small, x, tensor({2, 8}, {-8, 1}), y + 7), "starts before"));
    EXPECT_TRUE(refused(tensors(packed, freed, packed, y), "has been freed"));

    const auto with_reserve = [&](void* space, std::size_t bytes) {
      return pass(handle, descriptor, packed, x, packed, y, space, bytes);
    };
    EXPECT_TRUE(refused(with_reserve(reserve, 11), "reserveSpaceSizeInBytes is 11"));
    EXPECT_TRUE(refused(with_reserve(reserve, 0), "too small"));
    EXPECT_TRUE(refused(with_reserve(nullptr, 12), "reserveSpace is null"));
    EXPECT_TRUE(refused(with_reserve(allocate(8), 12), "reserveSpace runs past"));
    EXPECT_TRUE(refused(with_reserve(freed, 12), "has been freed"));
    EXPECT_TRUE(refused(with_reserve(x + 93, 12), "reserveSpace overlaps"));
    EXPECT_TRUE(refused(with_reserve(states, 12), "reserveSpace overlaps states"));

    EXPECT_TRUE(refused(pass(nullptr, descriptor, packed, x, packed, y, reserve, 12), "handle is"));
    cudnnDropoutDescriptor_t stateless = new_descriptor();
    ASSERT_OK(cudnnSetDropoutDescriptor(stateless, handle, 0.5F, nullptr, 0, 0));
    EXPECT_TRUE(refused(pass(handle, stateless, packed, x, packed, y, reserve, 12), "no states"));
  }
  EXPECT_EQ(values(y), Floats(count, -1));
  EXPECT_EQ(*static_cast<std::uint8_t*>(reserve), 0xAB);
  ASSERT_OK(forward(reserve));
  EXPECT_EQ(values(y), native(0));
  EXPECT_OK(cudnnDestroyTensorDescriptor(fresh));
}

TEST_F(Refusals, BadSettingsLeaveTheDescriptorAlone) {
  for (const auto attach : {cudnnSetDropoutDescriptor, cudnnRestoreDropoutDescriptor}) {
    for (const float p : {-0.1F, 1.1F, NAN}) {
      EXPECT_TRUE(refused(attach(descriptor, handle, p, states, 24, 1), "must be in [0, 1]"));
    }
    EXPECT_TRUE(refused(attach(descriptor, handle, 1.0000001F, states, 24, 1), "is 1.0000001;"));
    EXPECT_TRUE(refused(attach(descriptor, handle, 0, states, 23, 1), "stateSizeInBytes is 23",
                        CUDNN_STATUS_INVALID_VALUE));
    EXPECT_TRUE(refused(attach(descriptor, handle, 0, allocate(8), 24, 1), "states runs past"));
    EXPECT_TRUE(refused(attach(descriptor, nullptr, 0, states, 24, 1), "handle is null"));
    EXPECT_TRUE(refused(attach(nullptr, handle, 0, states, 24, 1), "dropoutDesc is null"));
  }
  EXPECT_TRUE(refused(cudnnDropoutGetStatesSize(handle, nullptr), "sizeInBytes is null"));
  EXPECT_TRUE(refused(cudnnDropoutGetReserveSpaceSize(packed, nullptr), "sizeInBytes is null"));
  EXPECT_TRUE(refused(cudnnGetTensorSizeInBytes(packed, nullptr), "size is null"));
  EXPECT_TRUE(refused(cudnnSetTensorNdDescriptor(packed, CUDNN_DATA_FLOAT, 4, nullptr, nullptr),
                      "dimA is null"));
  EXPECT_TRUE(
      refused(cudnnSetTensor4dDescriptor(packed, CUDNN_TENSOR_NCHW, CUDNN_DATA_FLOAT, 2, 0, 4, 4),
              "[2, 0, 4, 4]"));
  EXPECT_TRUE(refused(
      cudnnSetTensor4dDescriptor(packed, CUDNN_TENSOR_NCHW, CUDNN_DATA_FLOAT, 2, 65536, 32768, 1),
      "2^31", CUDNN_STATUS_NOT_SUPPORTED));
  ASSERT_OK(forward(reserve));
  EXPECT_EQ(values(y), native(0));
}

TEST_F(Refusals, StatesFreedBeforeBackward) {
  ASSERT_OK(forward(reserve));
  ASSERT_OK(cudaFree(states));
  EXPECT_TRUE(refused(backward(reserve), "states of dropoutDesc have been freed"));
  // Long enough for the address to be used again.
  for (int i = 0; i < 3000; ++i) ASSERT_OK(cudaFree(allocate(states_bytes)));
  allocate(states_bytes);
  EXPECT_TRUE(refused(backward(nullptr), "have been freed"));
  EXPECT_TRUE(refused(forward(reserve), "have been freed"));
}

TEST_F(Refusals, StatesThatAreNotOurs) {
  static_cast<char*>(states)[4] = 2;
  EXPECT_TRUE(refused(forward(reserve), "format version 2"));
  ASSERT_OK(cudaMemset(states, 0, states_bytes));
  EXPECT_TRUE(refused(forward(reserve), "never seeded"));
  EXPECT_EQ(values(y), Floats(count, -1));
}

TEST_F(Refusals, DestroyedHandles) {
  cudnnHandle_t gone = nullptr;
  cudnnTensorDescriptor_t gone_tensor = nullptr;
  cudnnDropoutDescriptor_t gone_dropout = nullptr;
  ASSERT_OK(cudnnCreate(&gone));
  ASSERT_OK(cudnnCreateTensorDescriptor(&gone_tensor));
  ASSERT_OK(cudnnCreateDropoutDescriptor(&gone_dropout));
  ASSERT_OK(cudnnDestroy(gone));
  ASSERT_OK(cudnnDestroyTensorDescriptor(gone_tensor));
  ASSERT_OK(cudnnDestroyDropoutDescriptor(gone_dropout));
  new_descriptor();
  EXPECT_TRUE(refused(cudnnDestroy(gone), "handle has been destroyed"));
  EXPECT_TRUE(refused(cudnnDestroyTensorDescriptor(gone_tensor), "has been destroyed"));
  EXPECT_TRUE(refused(cudnnDestroyDropoutDescriptor(gone_dropout), "has been destroyed"));
  EXPECT_TRUE(refused(cudnnDropoutGetStatesSize(gone, &states_bytes), "has been destroyed"));
  EXPECT_TRUE(refused(backward(reserve, gone_dropout), "dropoutDesc has been destroyed"));
  EXPECT_TRUE(refused(forward(reserve, reinterpret_cast<cudnnDropoutDescriptor_t>(packed)),
                      "not a handle of this kind"));

  cudaStream_t stream = nullptr;
  ASSERT_OK(cudaStreamCreate(&stream));
  ASSERT_OK(cudnnSetStream(handle, stream));
  ASSERT_OK(cudaStreamDestroy(stream));
  EXPECT_TRUE(refused(forward(reserve), "the handle's stream has been destroyed"));
  EXPECT_TRUE(refused(cudnnSetStream(handle, stream), "stream has been destroyed"));
}

TEST_F(Refusals, TheCauseIsPrintedAndKeptUntilItIsRead) {
  testing::internal::CaptureStderr();
  EXPECT_EQ(cudnnCreate(nullptr), 2000);
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "samedice: cudnnCreate: handle is null\n");
  ASSERT_OK(forward(reserve));
  char cause[6];
  cudnnGetLastErrorString(cause, sizeof cause);
  EXPECT_STREQ(cause, "cudnn");
  cudnnGetLastErrorString(cause, sizeof cause);
  EXPECT_STREQ(cause, "");
}

}  // namespace
