// Descriptors, executors, and the checks on a tensor's memory.
#include <atomic>
#include <thread>

#include "acl/support.h"

namespace samedice::test {
namespace {

using Floats = std::vector<float>;

// The vendor's sample: seed 1234 and p = 0.5 turn the first into the second.
const Floats sample{0, 1, 2, 3, 4, 5, 6, 7};
const Floats dropped{0, 0, 4, 0, 0, 10, 0, 14};

class AclExecutor : public Acl {
 protected:
  void SetUp() override {
    Acl::SetUp();
    x = describe(device_copy(sample), ACL_FLOAT, {8});
    y = describe(out = device(32), ACL_FLOAT, {8});
    mask = fresh(ACL_UINT8, {16});
  }

  aclOpExecutor* plan() {
    aclOpExecutor* executor = nullptr;
    ok(aclnnDropoutV3GetWorkspaceSize(x, nullptr, 0.5, 1234, 0, y, mask, &bytes, &executor));
    return executor;
  }

  int launch(aclOpExecutor* executor) { return aclnnDropoutV3(nullptr, 0, executor, stream); }
  int run_on(aclTensor* input) { return dropout_v3(input, 0.5, 1234, 0, y, mask); }

  aclTensor* x = nullptr;
  aclTensor* y = nullptr;
  aclTensor* mask = nullptr;
  void* out = nullptr;
  std::uint64_t bytes = 0;
};

TEST_F(AclExecutor, IsUsedUpByItsLaunch) {
  aclOpExecutor* executor = plan();
  fails(aclnnDropoutDoMask(nullptr, 0, executor, stream), invalid, "another operator");
  ok(launch(executor));
  aclOpExecutor* next = plan();  // must not be mistaken for the old one
  fails(launch(executor), invalid, "already been used");
  fails(aclDestroyAclOpExecutor(executor), invalid, "already been used");
  fails(aclSetAclOpExecutorRepeatable(executor), invalid, "already been used");
  ok(aclDestroyAclOpExecutor(next));
  fails(launch(next), invalid, "destroyed");
  fails(launch(nullptr), null_pointer, "executor is null");
  fails(launch(reinterpret_cast<aclOpExecutor*>(x)), invalid, "not a handle of this kind");
  ok(aclDestroyAclOpExecutor(nullptr));
}

TEST_F(AclExecutor, QueuedWorkOutlivesDescriptorsAndTheExecutor) {
  aclOpExecutor* executor = plan();
  ok(aclSetAclOpExecutorRepeatable(executor));
  ok(aclDestroyTensor(x));
  keep_busy(stream);
  ok(launch(executor));
  ok(aclDestroyTensor(y));
  ok(aclDestroyTensor(mask));
  ok(aclDestroyAclOpExecutor(executor));
  EXPECT_EQ(download(out, 8), dropped);
}

TEST_F(AclExecutor, RebindingKeepsOffsetsAndLeavesQueuedWorkAlone) {
  x = describe(nullptr, ACL_FLOAT, {8}, {1}, 2);
  aclOpExecutor* executor = plan();
  ok(aclSetAclOpExecutorRepeatable(executor));
  fails(launch(executor), null_pointer, "the data address of input is null");
  void* first = device_copy({9, 9, 0, 1, 2, 3, 4, 5, 6, 7});
  void* second = device_copy(Floats(10, 1));
  void* second_out = device(32);
  void* second_mask = device(16);

  keep_busy(stream);
  ok(aclSetInputTensorAddr(executor, 0, x, first));
  ok(launch(executor));
  ok(aclSetTensorAddr(executor, 0, x, second));
  ok(aclSetTensorAddr(executor, 1, nullptr, nullptr));  // the absent noise shape has a number
  ok(AclSetTensorAddr(executor, 2, y, second_out));
  ok(aclSetOutputTensorAddr(executor, 1, mask, second_mask));
  ok(launch(executor));
  EXPECT_EQ(download(out, 8), dropped);
  EXPECT_EQ(download(second_out, 8), (Floats{2, 0, 2, 0, 0, 2, 0, 2}));
  EXPECT_EQ(download_text(second_mask, 1), "\xa5");

  fails(aclSetTensorAddr(executor, 4, y, out), invalid, "index is 4; it must be below 4");
  fails(aclSetOutputTensorAddr(executor, 2, y, out), invalid, "below 2");
  fails(aclSetInputTensorAddr(executor, 0, y, out), invalid, "passed as input");
  fails(aclSetInputTensorAddr(executor, 0, nullptr, out), null_pointer, "tensor is null");
  fails(aclSetInputTensorAddr(executor, 0, x, out), invalid, "input runs past the end");
  ok(launch(executor));
  ok(aclSetOutputTensorAddr(executor, 0, y, second));
  fails(launch(executor), invalid, "overlap");
  ok(aclDestroyAclOpExecutor(executor));
  fails(launch(executor), invalid, "destroyed");
}

TEST_F(AclExecutor, ARefusedLaunchCanBeTriedAgain) {
  mask = describe(device(32), ACL_UINT8, {16}, {2});
  aclOpExecutor* executor = plan();
  ASSERT_EQ(bytes, 16U);
  void* workspace = device(16);
  aclrtStream gone = nullptr;
  ok(aclrtCreateStream(&gone));
  ok(aclrtDestroyStream(gone));
  fails(aclnnDropoutV3(workspace, 15, executor, stream), invalid, "15; it must be at least 16");
  fails(aclnnDropoutV3(nullptr, 16, executor, stream), null_pointer, "workspace is null");
  fails(aclnnDropoutV3(device(15), 16, executor, stream), invalid, "workspace runs past");
  fails(aclnnDropoutV3(out, 16, executor, stream), invalid, "workspace overlaps out");
  fails(aclnnDropoutV3(workspace, 16, executor, gone), invalid, "stream has been destroyed");
  ok(aclnnDropoutV3(workspace, 16, executor, stream));
  EXPECT_EQ(download(out, 8), dropped);
}

TEST_F(AclExecutor, ATensorMustLieInItsAllocation) {
  auto* block = static_cast<char*>(device(32));
  fails(run_on(describe(device(31), ACL_FLOAT, {8})), invalid, "input runs past the end");
  fails(run_on(describe(block + 4, ACL_FLOAT, {8})), invalid, "32 bytes from byte 4");
  fails(run_on(describe(block + 32, ACL_FLOAT, {8})), invalid, "32 bytes from byte 32");
  fails(run_on(describe(block, ACL_FLOAT, {8}, {1}, 1 << 20)), invalid, "runs past the end");
  fails(run_on(describe(block, ACL_FLOAT, {8}, {2})), invalid, "runs past the end");
  fails(run_on(describe(block, ACL_FLOAT, {8}, {-1}, 6)), invalid, "starts before");
  ok(run_on(describe(block, ACL_FLOAT, {8}, {-1}, 7)));
  fails(run_on(describe(block + 1, ACL_FLOAT, {8}, {0})), invalid, "align");
  Floats host(8);
  fails(run_on(describe(host.data(), ACL_FLOAT, {8}, {1}, 1)), invalid,
        on_gpu() ? "cannot reach" : "runs past its storage");

  void* freed = nullptr;
  ok(aclrtMalloc(&freed, 32, ACL_MEM_MALLOC_NORMAL_ONLY));
  x = describe(freed, ACL_FLOAT, {8});
  aclOpExecutor* executor = plan();
  ok(aclrtFree(freed));
  fails(launch(executor), invalid, "input points to memory that has been freed");
  ok(aclDestroyAclOpExecutor(executor));
}

TEST_F(AclExecutor, RefusesImpossibleDescriptors) {
  void* block = device(32);
  constexpr std::int64_t most = INT64_MAX;
  fails(run_on(describe(block, ACL_FLOAT, {-8})), invalid, "[-8]");
  fails(run_on(describe(block, ACL_FLOAT, {most, most}, {0, 0})), invalid, "input: ");
  fails(run_on(describe(block, ACL_FLOAT, {8}, {most})), invalid, "overflow");
  fails(run_on(describe(block, ACL_FLOAT, {8}, {-most - 1})), invalid, "overflow");
  fails(run_on(describe(block, ACL_FLOAT, {8}, {1}, most)), invalid, "overflow");
  fails(run_on(describe(block, static_cast<aclDataType>(999), {8})), invalid, "input is 999");
  fails(run_on(describe(block, ACL_FLOAT, {8}, {}, 0, ACL_FORMAT_FRACTAL_NZ)), invalid, "format");
  for (const aclFormat format : {ACL_FORMAT_NCL, ACL_FORMAT_NCHW, ACL_FORMAT_NCDHW}) {
    ok(run_on(describe(block, ACL_FLOAT, {8}, {}, 0, format)));
  }
  ok(aclDestroyTensor(x));
  fails(run_on(x), invalid, "input has been destroyed");
  fails(aclDestroyTensor(x), invalid, "tensor has been destroyed");

  for (const std::uint64_t rank : {std::uint64_t{1}, UINT64_MAX}) {
    EXPECT_EQ(aclCreateTensor(rank == 1 ? nullptr : &most, rank, ACL_FLOAT, nullptr, 0,
                              ACL_FORMAT_ND, nullptr, 0, block),
              nullptr);
  }
}

TEST_F(AclExecutor, EveryKindOfDescriptorIsDestroyedOnce) {
  const auto once = [](auto* handle, auto destroy) {
    ASSERT_NE(handle, nullptr);
    fails(aclDestroyTensor(reinterpret_cast<aclTensor*>(handle)), invalid, "of this kind");
    ok(destroy(handle));
    fails(destroy(handle), invalid, "has been destroyed");
    ok(destroy(nullptr));
  };
  float number = 1;
  const bool truth = true;
  aclScalar* scalar = aclCreateScalar(&number, ACL_FLOAT);
  once(aclCreateScalarList(&scalar, 1), aclDestroyScalarList);
  once(scalar, aclDestroyScalar);
  once(aclCreateIntArray(nullptr, 0), aclDestroyIntArray);
  once(aclCreateFloatArray(&number, 1), aclDestroyFloatArray);
  once(aclCreateBoolArray(&truth, 1), aclDestroyBoolArray);
  once(aclCreateTensorList(&x, 1), aclDestroyTensorList);
  EXPECT_EQ(aclCreateScalarList(&scalar, 1), nullptr);
  EXPECT_EQ(aclCreateScalar(nullptr, ACL_FLOAT), nullptr);
  EXPECT_EQ(aclCreateScalar(&number, ACL_DT_UNDEFINED), nullptr);
  EXPECT_EQ(aclCreateIntArray(nullptr, 1), nullptr);
}

TEST_F(AclExecutor, OfThreadsThatRaceToLaunchOneExecutorOneWins) {
  for (int round = 0; round < 30; ++round) {
    aclOpExecutor* executor = plan();
    std::atomic<int> wins = 0;
    const auto race = [&] { wins += launch(executor) == ACLNN_SUCCESS ? 1 : 0; };
    std::thread other(race);
    race();
    other.join();
    ASSERT_EQ(wins, 1);
  }
}

// One whole life of a client, on its own stream or on a shared one.
void client(aclrtStream shared, std::int64_t count) {
  ok(aclrtSetDevice(0));
  aclrtStream on = shared;
  if (shared == nullptr) ok(aclrtCreateStream(&on));
  const std::size_t size = count * sizeof(float);
  const std::int64_t mask_size = (count + 127) / 128 * 16;
  void* data = nullptr;
  void* bits = nullptr;
  aclrtEvent done = nullptr;
  ok(aclrtMalloc(&data, size, ACL_MEM_MALLOC_HUGE_FIRST));
  ok(aclrtMalloc(&bits, mask_size, ACL_MEM_MALLOC_HUGE_FIRST));
  ok(aclrtCreateEvent(&done));
  Floats values(count, 1);
  ok(aclrtMemcpyAsync(data, size, values.data(), size, ACL_MEMCPY_HOST_TO_DEVICE, on));
  for (int doubling = 0; doubling < 3; ++doubling) {
    aclTensor* x =
        aclCreateTensor(&count, 1, ACL_FLOAT, nullptr, 0, ACL_FORMAT_ND, &count, 1, data);
    aclTensor* mask =
        aclCreateTensor(&mask_size, 1, ACL_UINT8, nullptr, 0, ACL_FORMAT_ND, &mask_size, 1, bits);
    std::uint64_t bytes = 0;
    aclOpExecutor* executor = nullptr;
    ok(aclnnDropoutV3GetWorkspaceSize(x, nullptr, 0.5, 1234, 0, x, mask, &bytes, &executor));
    ok(aclnnDropoutV3(nullptr, 0, executor, on));
    ok(aclDestroyTensor(x));
    ok(aclDestroyTensor(mask));
  }
  ok(aclrtMemcpyAsync(values.data(), size, data, size, ACL_MEMCPY_DEVICE_TO_HOST, on));
  ok(aclrtRecordEvent(done, on));
  ok(aclrtSynchronizeEvent(done));
  EXPECT_EQ(Floats(values.begin(), values.begin() + 4), (Floats{8, 0, 8, 0}));
  ok(aclrtDestroyEvent(done));
  ok(aclrtFree(data));
  ok(aclrtFree(bits));
  if (shared == nullptr) ok(aclrtDestroyStream(on));
  ok(aclrtResetDevice(0));
}

TEST_F(AclExecutor, ManyThreadsWorkAtOnce) {
  std::vector<std::thread> threads(8);
  for (std::size_t i = 0; i < threads.size(); ++i) {
    threads[i] = std::thread([this, i] {
      for (int round = 0; round < 12; ++round) {
        client(i % 2 == 0 ? stream : nullptr, round % 4 == 0 ? 40'000 : 8);
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
}

}  // namespace
}  // namespace samedice::test
