// Backward with no reserve space.
#include <random>

#include "support.h"

namespace {

using NullReserve = Dropout;

constexpr const char* advice = "pass a reserve space";

TEST_F(NullReserve, BackwardUsesTheLatestMask) {
  for (int call = 0; call < 3; ++call) {
    ASSERT_OK(forward(call == 1 && !on_gpu ? reserve : nullptr));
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
  EXPECT_TRUE(refused(backward(nullptr), "had a dropout of 0.5, not 0.25;"));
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

}  // namespace
