// What is particular to the build for a GPU. It also runs dropout_test.cc and null_reserve_test.cc.
#include <algorithm>

#include "conformance/device_memory.h"
#include "support.h"

namespace {

using OnGpu = Dropout;
using samedice::test::Captured;

// A capture fails at any wait, allocation or use of another stream.
TEST_F(OnGpu, SeedingAndAnyLayoutsCanBeCaptured) {
  ASSERT_OK(cudnnSetStream(handle, Captured::stream()));
  cudnnTensorDescriptor_t from = tensor({2, 48}, {1, 2});
  cudnnTensorDescriptor_t to = tensor({48, 2}, {1, 48});
  ASSERT_OK(cudaMemsetAsync(states, 0xAB, states_bytes, Captured::stream()));
  const Captured graph([&](cudaStream_t) {
    EXPECT_OK(cudnnSetDropoutDescriptor(descriptor, handle, 0.5F, states, states_bytes, seed));
    EXPECT_OK(forward(nullptr));
    EXPECT_OK(cudnnDropoutForward(handle, descriptor, from, x, to, dx, reserve, reserve_bytes));
  });
  for (int launch = 0; launch < 2; ++launch) {
    graph.launch();
    EXPECT_EQ(values(y), native(0));
    const Floats got = values(dx), want = native(1);
    for (int i = 0; i < count; ++i) EXPECT_EQ(got[i / 2 + i % 2 * 48], want[i]);
  }
}

TEST_F(OnGpu, BackwardWithoutAReserveSpaceOutlastsAChangeOfTheStates) {
  ASSERT_OK(forward(nullptr));
  ASSERT_OK(cudaMemsetAsync(states, 7, states_bytes, nullptr));
  ASSERT_OK(backward(nullptr));
  EXPECT_EQ(values(dx), native(0));
}

TEST_F(OnGpu, BackwardWithoutAReserveSpaceStaysInItsStreamAndOutOfGraphs) {
  ASSERT_OK(forward(reserve));
  EXPECT_TRUE(refused(backward(nullptr), "had one or was captured"));
  ASSERT_OK(forward(nullptr));
  ASSERT_OK(cudnnSetStream(handle, Captured::stream()));
  EXPECT_TRUE(refused(backward(nullptr), "another stream"));
  ASSERT_OK(forward(nullptr));
  const Captured graph([&](cudaStream_t) {
    EXPECT_TRUE(refused(backward(nullptr), "being captured"));
    EXPECT_OK(forward(nullptr));
  });
  EXPECT_TRUE(refused(backward(nullptr), "had one or was captured"));
  EXPECT_EQ(values(dx), Floats(count, -1));
}

TEST_F(OnGpu, RefusesMemoryThatKernelsCannotUse) {
  EXPECT_TRUE(refused(cudnnRestoreDropoutDescriptor(descriptor, handle, 0.5F,
                                                    static_cast<char*>(allocate(32)) + 4, 24, 0),
                      "states is misaligned"));
  int reaches_host = 0;
  ASSERT_OK(cudaDeviceGetAttribute(&reaches_host, cudaDevAttrPageableMemoryAccess, 0));
  if (reaches_host == 0) {
    Floats host(count);
    const char* unreachable = " is not wholly in memory that the GPU can reach";
    EXPECT_TRUE(refused(forward(host.data()), std::string("reserveSpace") + unreachable));
    EXPECT_TRUE(refused(cudnnSetDropoutDescriptor(descriptor, handle, 0, host.data(), 24, 0),
                        std::string("states") + unreachable));
    EXPECT_TRUE(
        refused(cudnnDropoutForward(handle, descriptor, packed, host.data(), packed, y, nullptr, 0),
                std::string("x") + unreachable));
  }
  EXPECT_EQ(values(y), Floats(count, -1));
  ASSERT_OK(forward(reserve));
  EXPECT_EQ(values(y), native(0));
  ASSERT_OK(release(states));
  EXPECT_TRUE(refused(forward(reserve), "states of dropoutDesc have been freed"));
}

}  // namespace
