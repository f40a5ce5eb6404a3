// A kernel launched on a stream of the ACL layer.
#include <acl/acl.h>

#include "support.h"

extern "C" __global__ __aicore__ void read_byte(GM_ADDR memory, int64_t index, GM_ADDR out) {
  *out = memory[index];
}
SAMEDICE_DEFINE_ACLRTLAUNCH(read_byte)

TEST_F(Kernel, WaitsForTheEarlierWorkOfItsStream) {
  constexpr int64_t bytes = 8 << 20;  // too many to be set inline
  aclrtStream stream = nullptr;
  void* memory = nullptr;
  uint8_t seen = 0;
  ASSERT_EQ(aclInit(nullptr), ACL_SUCCESS);
  ASSERT_EQ(aclrtSetDevice(0), ACL_SUCCESS);
  ASSERT_EQ(aclrtCreateStream(&stream), ACL_SUCCESS);
  ASSERT_EQ(aclrtMalloc(&memory, bytes, ACL_MEM_MALLOC_HUGE_FIRST), ACL_SUCCESS);
  for (aclrtStream on : {stream, aclrtStream{}}) {
    const int value = seen + 1;
    ASSERT_EQ(aclrtMemsetAsync(memory, bytes, value, bytes, on), ACL_SUCCESS);
    ASSERT_EQ(aclrtlaunch_read_byte(1, on, memory, bytes - 1, &seen), 0U);
    EXPECT_EQ(seen, value);
  }
  ASSERT_EQ(aclrtDestroyStream(stream), ACL_SUCCESS);
  EXPECT_NE(aclrtlaunch_read_byte(1, stream, memory, 0, &seen), 0U);
  EXPECT_EQ(aclrtFree(memory), ACL_SUCCESS);
  EXPECT_EQ(aclrtResetDevice(0), ACL_SUCCESS);
  EXPECT_EQ(aclFinalize(), ACL_SUCCESS);
}

// Run by itself, with the variable set.
TEST_F(Kernel, DISABLED_IsRefusedWhileAclUsesAGpu) {
  std::vector<uint8_t> memory{7, 0};
  const auto status = samedice::ascendc::launch(1, read_byte, memory.data(), 0, &memory[1]);
  EXPECT_NE(status.fault.find("SAMEDICE_ACL_DEVICE is cuda"), std::string::npos);
  EXPECT_NE(aclrtlaunch_read_byte(1, nullptr, memory.data(), 0, &memory[1]), 0U);
  global_of(memory).SetValue(1, 7);
  EXPECT_TRUE(faulted("cannot reach a GPU's memory"));
  EXPECT_EQ(memory[1], 0);
}
