// Bad input, and Backward with no reserve space.
#include <cmath>
#include <random>

#include "support.h"

namespace {

using NullReserve = Dropout;
using Refusals = Dropout;

constexpr const char* advice = "pass a reserve space";

TEST_F(NullReserve, BackwardUsesTheLatestMask) {
  for (int call = 0; call < 3; ++call) {
    ASSERT_OK(forward(call == 1 ? reserve : nullptr));
    for (int repeat = 0; repeat < 2; ++repeat) {
      ASSERT_OK(backward(nullptr));
      EXPECT_EQ(values(y), native(call));
      EXPECT_EQ(values(dx), values(y));
    }
  }
}

TEST_F(NullReserve, TwoForwardsThenTwoBackwardsAreRefused) {
  ASSERT_OK(forward(nullptr));
  ASSERT_OK(forward(nullptr));
  ASSERT_OK(backward(nullptr));
  EXPECT_EQ(values(dx), native(1));
  dx = floats(-1);
  EXPECT_TRUE(refused(backward(nullptr), advice));
  EXPECT_EQ(values(dx), Floats(count, -1));
  ASSERT_OK(forward(nullptr));
  ASSERT_OK(backward(nullptr));
  EXPECT_EQ(values(dx), native(2));
}

TEST_F(NullReserve, BackwardMustMatchAForward) {
  EXPECT_TRUE(refused(backward(nullptr), "no Forward"));
  ASSERT_OK(forward(nullptr));
  cudnnTensorDescriptor_t smaller = tensor({2, 8}, {8, 1});
  EXPECT_TRUE(refused(cudnnDropoutBackward(handle, descriptor, smaller, x, smaller, dx, nullptr, 0),
                      "had 96 elements, not 16"));
  ASSERT_OK(cudnnSetDropoutDescriptor(descriptor, handle, 0.25F, nullptr, 0, 0));
  EXPECT_TRUE(refused(backward(nullptr), "had a dropout of 0.5"));
  ASSERT_OK(cudnnRestoreDropoutDescriptor(descriptor, handle, 0.5F, allocate(24), 24, 0));
  EXPECT_TRUE(refused(backward(nullptr), "other states"));
  ASSERT_OK(cudnnSetDropoutDescriptor(descriptor, handle, 0.5F, states, states_bytes, 1));
  EXPECT_TRUE(refused(backward(nullptr), advice));
}

// Backward calls in reverse order, as training makes them, through any mix of descriptors and
// reserve spaces: a gradient is right or refused, and never wrong.
TEST_F(NullReserve, NestedCallsNeverGetAWrongMask) {
  struct Open {
    cudnnDropoutDescriptor_t with;
    void* space;
    Floats output;
  };
  std::mt19937 random(1);
  int answered = 0;
  for (int trial = 0; trial < 200; ++trial) {
    const cudnnDropoutDescriptor_t two[] = {new_descriptor(), new_descriptor()};
    std::vector<Open> open;
    for (int call = 0; call < 10; ++call) {
      if (open.empty() || random() % 2 == 0) {
        cudnnDropoutDescriptor_t with = two[random() % 2];
        void* space = random() % 3 == 0 ? allocate(reserve_bytes) : nullptr;
        const auto attach =
            call % 4 == 3 ? cudnnSetDropoutDescriptor : cudnnRestoreDropoutDescriptor;
        ASSERT_OK(attach(with, handle, 0.5F, states, states_bytes, random()));
        ASSERT_OK(forward(space, with));
        open.push_back({with, space, values(y)});
        continue;
      }
      const cudnnStatus_t status = backward(open.back().space, open.back().with);
      if (status == CUDNN_STATUS_SUCCESS) {
        ASSERT_EQ(values(dx), open.back().output) << trial;
        answered += open.back().space == nullptr ? 1 : 0;
      } else {
        ASSERT_TRUE(open.back().space == nullptr && refused(status, advice));
      }
      open.pop_back();
    }
  }
  EXPECT_GT(answered, 200);
}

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
