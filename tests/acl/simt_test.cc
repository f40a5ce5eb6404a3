// What is particular to SAMEDICE_ACL_DEVICE=cuda. The other files here run on a GPU as they are.
#include "acl/support.h"
#include "simt/harness.h"

namespace samedice::test {
namespace {

using AclOnGpu = Acl;

TEST_F(AclOnGpu, OperatorsRunKernels) {
  const std::int64_t before = simt::traffic().written;
  aclTensor* x = fresh(ACL_FLOAT, {128});
  ok(dropout_v3(x, 0.5, 1, 0, x, fresh(ACL_UINT8, {16})));
  EXPECT_GE(simt::traffic().written - before, 128 * 4 + 16);
}

TEST_F(AclOnGpu, TakesPinnedMemoryButNotOrdinaryMemory) {
  std::vector<float> host(8, 1);
  aclTensor* ordinary = describe(host.data(), ACL_FLOAT, {8});
  aclTensor* x = fresh(ACL_FLOAT, {8});
  aclTensor* strided = describe(device(32), ACL_UINT8, {16}, {2});
  fails(dropout_v3(x, 0.5, 1, 0, ordinary, strided), invalid, "out is in memory that the GPU");
  std::uint64_t bytes = 0;
  aclOpExecutor* executor = nullptr;
  ok(aclnnDropoutV3GetWorkspaceSize(x, nullptr, 0.5, 1, 0, x, strided, &bytes, &executor));
  fails(aclnnDropoutV3(host.data(), bytes, executor, stream), invalid, "workspace is in memory");
  ok(aclDestroyAclOpExecutor(executor));
  fails(aclrtMemcpy(host.data(), 4, device(4), 4, ACL_MEMCPY_HOST_TO_DEVICE), bad_parameter,
        "dst is in memory that the GPU cannot reach");
  EXPECT_EQ(host, std::vector<float>(8, 1));

  void* pinned = nullptr;
  ok(aclrtMallocHost(&pinned, 32));
  ok(dropout_v3(describe(device_copy(host), ACL_FLOAT, {8}), 0.5, 1234, 0,
                describe(pinned, ACL_FLOAT, {8}), strided));
  EXPECT_EQ(static_cast<float*>(pinned)[2], 2);
  ok(aclrtFreeHost(pinned));
}

TEST_F(AclOnGpu, RefusesACopyOntoItself) {
  auto* block = static_cast<char*>(device(16));
  fails(aclrtMemcpy(block + 4, 12, block, 8, ACL_MEMCPY_DEFAULT), bad_parameter, "overlaps src");
  ok(aclrtMemcpy(block + 8, 8, block, 8, ACL_MEMCPY_DEFAULT));
  ok(aclrtMemcpy(block, 8, block, 8, ACL_MEMCPY_DEFAULT));
}

TEST_F(AclOnGpu, FreedMemoryCanBeHadAgain) {
  constexpr std::size_t most = 6 << 20;
  const simt::Settings usual = simt::settings();
  simt::settings().memory_bytes = 8 << 20;
  for (int round = 0; round < 3; ++round) {
    void* block = nullptr;
    void* another = nullptr;
    std::size_t free = 0;
    std::size_t total = 0;
    ok(aclrtMalloc(&block, most, ACL_MEM_MALLOC_HUGE_FIRST));
    fails(aclrtMalloc(&another, most, ACL_MEM_MALLOC_HUGE_FIRST), ACL_ERROR_RT_MEMORY_ALLOCATION,
          "out of memory");
    ok(aclrtGetMemInfo(ACL_HBM_MEM, &free, &total));
    EXPECT_TRUE(total == 8 << 20 && free <= total - most);
    ok(aclrtFree(block));
    ok(aclrtGetMemInfo(ACL_HBM_MEM, &free, &total));
    EXPECT_GT(free, most);
  }
  simt::settings() = usual;
}

}  // namespace
}  // namespace samedice::test
