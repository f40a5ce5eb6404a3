#include <cstdlib>
#include <cstring>
#include <string>
#include <thread>

#include "acl/support.h"

namespace samedice::test {
namespace {

using AclRuntime = Acl;

constexpr int no_context = ACL_ERROR_RT_CONTEXT_NULL;
constexpr aclrtMemcpyKind upward = ACL_MEMCPY_HOST_TO_DEVICE;
constexpr aclrtMemcpyKind across = ACL_MEMCPY_DEVICE_TO_DEVICE;

TEST(AclStartUp, InitAndFinalizeAlternate) {
  fails(aclFinalize(), ACL_ERROR_UNINITIALIZE, "call aclInit");
  ok(aclInit("no such file"));
  fails(aclInit(nullptr), ACL_ERROR_REPEAT_INITIALIZE, "already");
  ok(aclnnInit(nullptr));
  ok(aclnnFinalize());
  ok(aclFinalize());
}

TEST(AclStartUp, TheProgramRunsOnTheHost) {
  aclrtRunMode mode = ACL_DEVICE;
  ok(aclrtGetRunMode(&mode));
  EXPECT_EQ(mode, ACL_HOST);
  fails(aclrtGetRunMode(nullptr), bad_parameter, "runMode");
}

TEST(AclTypes, Float16RoundsToNearestEven) {
  EXPECT_EQ(aclFloatToFloat16(1 + 0x1p-11f), 0x3C00);
  EXPECT_EQ(aclFloatToFloat16(-1 - 0x3p-11f), 0xBC02);
  EXPECT_EQ(aclFloat16ToFloat(0x8001), -0x1p-24f);
}

TEST_F(AclRuntime, ATensorTellsWhatItWasCreatedWith) {
  for (const Sizes& shape : {Sizes{}, Sizes{2, 0, 3}}) {
    aclTensor* tensor = aclCreateTensor(shape.data(), shape.size(), ACL_INT4, nullptr, 0,
                                        ACL_FRACTAL_Z_3D, nullptr, 0, nullptr);
    std::int64_t* sizes = nullptr;
    std::uint64_t rank = 9;
    aclDataType type = ACL_FLOAT;
    aclFormat format = ACL_FORMAT_ND;
    ok(aclGetViewShape(tensor, &sizes, &rank));
    ok(aclGetDataType(tensor, &type));
    ok(aclGetFormat(tensor, &format));
    fails(aclGetViewShape(tensor, nullptr, &rank), null_pointer, "viewDims");
    fails(aclGetViewShape(tensor, &sizes, nullptr), null_pointer, "viewRank");
    fails(aclGetDataType(tensor, nullptr), null_pointer, "dataType");
    fails(aclGetFormat(nullptr, &format), null_pointer, "tensor");
    ok(aclDestroyTensor(tensor));
    fails(aclGetViewShape(tensor, &sizes, &rank), invalid, "tensor");
    EXPECT_EQ(Sizes(sizes, sizes + rank), shape);
    EXPECT_EQ(type, ACL_INT4);
    EXPECT_EQ(format, ACL_FRACTAL_Z_3D);
    delete[] sizes;
  }
}

TEST_F(AclRuntime, OperatorsRefuseTypesAndFormatsThatOnlyHaveNames) {
  void* data = device(32);
  aclTensor* out = describe(data, ACL_FLOAT, {8});
  aclTensor* mask = fresh(ACL_UINT8, {16});
  for (const auto& [type, name] : {std::pair{ACL_STRING, "ACL_STRING"},
                                   {ACL_INT4, "ACL_INT4"},
                                   {ACL_UINT1, "ACL_UINT1"},
                                   {ACL_COMPLEX32, "ACL_COMPLEX32"}}) {
    fails(dropout_v3(describe(data, type, {8}), 0.5, 0, 0, out, mask), invalid, name);
    EXPECT_EQ(aclDataTypeSize(type), type == ACL_COMPLEX32 ? 4U : 0U);
  }
  for (const aclFormat format : {ACL_FORMAT_NC1HWC0_C04, ACL_FORMAT_NDC1HWC0, ACL_FRACTAL_Z_3D}) {
    fails(dropout_v3(describe(data, ACL_FLOAT, {8}, {}, 0, format), 0.5, 0, 0, out, mask), invalid,
          "without tiles");
  }
}

TEST(AclStartUp, TheDeviceLivesFromTheFirstSetToTheLastReset) {
  std::uint32_t count = 0;
  std::int32_t id = -1;
  void* handle = nullptr;
  ok(aclrtGetDeviceCount(&count));
  EXPECT_EQ(count, 1U);
  fails(aclrtGetDevice(&id), no_context, "aclrtSetDevice");
  fails(aclrtCreateStream(&handle), no_context, "aclrtSetDevice");
  fails(aclrtMalloc(&handle, 1, ACL_MEM_MALLOC_HUGE_FIRST), no_context, "aclrtSetDevice");
  fails(aclrtSetDevice(1), ACL_ERROR_RT_INVALID_DEVICEID, "deviceId is 1");
  fails(aclrtResetDevice(-1), ACL_ERROR_RT_INVALID_DEVICEID, "deviceId is -1");

  ok(aclrtSetDevice(0));
  ok(aclrtCreateStream(&handle));
  ok(aclrtSetDevice(0));
  ok(aclrtResetDevice(0));
  ok(aclrtGetDevice(&id));
  EXPECT_EQ(id, 0);
  std::thread([&] {
    EXPECT_EQ(std::string(aclGetRecentErrMsg()), "");
    fails(aclrtGetDevice(&id), no_context, "this thread");
    ok(aclrtSynchronizeStream(handle));
    ok(aclrtSynchronizeStream(nullptr));
  }).join();
  ok(aclrtResetDevice(0));
  fails(aclrtGetDevice(&id), no_context, "no context");
  fails(aclrtSynchronizeStream(handle), bad_parameter, "stream has been destroyed");
}

#ifdef GTEST_HAS_STREAM_REDIRECTION
TEST_F(AclRuntime, AMistakeIsPrintedButAProbeIsNot) {
  unsetenv("SAMEDICE_QUIET");
  testing::internal::CaptureStderr();
  aclInit(nullptr);
  aclrtDestroyEvent(nullptr);
  setenv("SAMEDICE_QUIET", "1", 1);
  aclrtDestroyStream(nullptr);
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "samedice: aclrtDestroyEvent: event is null\n");
}
#endif

TEST_F(AclRuntime, AContextOwnsItsStreams) {
  aclrtContext original = nullptr;
  aclrtContext made = nullptr;
  aclrtContext current = nullptr;
  aclrtStream inner = nullptr;
  ok(aclrtGetCurrentContext(&original));
  fails(aclrtDestroyContext(original), bad_parameter, "default");
  fails(aclrtCreateContext(&made, 2), ACL_ERROR_RT_INVALID_DEVICEID, "deviceId is 2");
  ok(aclrtCreateContext(&made, 0));
  ok(aclrtGetCurrentContext(&current));
  EXPECT_TRUE(current == made && made != original);
  ok(aclrtCreateStreamWithConfig(&inner, 0, ACL_STREAM_FAST_LAUNCH | ACL_STREAM_FAST_SYNC));
  keep_busy(inner);
  std::thread([&] { ok(aclrtDestroyContext(made)); }).join();
  fails(aclrtCreateStream(&inner), no_context, "context has been destroyed");
  fails(aclrtSynchronizeStream(inner), bad_parameter, "stream has been destroyed");
  fails(aclrtSetCurrentContext(made), bad_parameter, "context has been destroyed");
  fails(aclrtDestroyContext(made), bad_parameter, "context has been destroyed");
  ok(aclrtSetCurrentContext(original));
}

TEST_F(AclRuntime, NullResultsAndDeadHandlesAreRefused) {
  std::size_t size = 0;
  for (const int status :
       {aclrtGetDevice(nullptr), aclrtGetDeviceCount(nullptr), aclrtCreateContext(nullptr, 0),
        aclrtGetCurrentContext(nullptr), aclrtSetCurrentContext(nullptr),
        aclrtDestroyContext(nullptr), aclrtCreateStream(nullptr), aclrtDestroyStream(nullptr),
        aclrtStreamQuery(stream, nullptr), aclrtCreateEvent(nullptr), aclrtDestroyEvent(nullptr),
        aclrtMallocHost(nullptr, 1), aclrtGetMemInfo(ACL_HBM_MEM, &size, nullptr)}) {
    EXPECT_EQ(status, bad_parameter);
  }
  aclrtEvent event = nullptr;
  aclrtEventRecordedStatus status{};
  ok(aclrtCreateEvent(&event));
  fails(aclrtRecordEvent(stream, event), bad_parameter, "event is not a handle of this kind");
  ok(aclrtDestroyEvent(event));
  fails(aclrtDestroyEvent(event), bad_parameter, "event has been destroyed");
  fails(aclrtRecordEvent(event, stream), bad_parameter, "event has been destroyed");
  fails(aclrtResetEvent(event, stream), bad_parameter, "event has been destroyed");
  fails(aclrtStreamWaitEvent(stream, event), bad_parameter, "event has been destroyed");
  fails(aclrtSynchronizeEvent(event), bad_parameter, "event has been destroyed");
  fails(aclrtQueryEventStatus(event, &status), bad_parameter, "event has been destroyed");
  fails(aclrtSynchronizeStreamWithTimeout(stream, -2), bad_parameter, "timeout is -2");
}

TEST_F(AclRuntime, MemoryIsCountedAndFreedOnce) {
  std::size_t before = 0;
  std::size_t during = 0;
  std::size_t total = 0;
  void* block = nullptr;
  void* pinned = nullptr;
  ok(aclrtGetMemInfo(ACL_HBM_MEM, &before, &total));
  ok(aclrtMallocAlign32(&block, 33, ACL_MEM_MALLOC_HUGE_ONLY));
  ok(aclrtMallocHost(&pinned, 64));
  ok(aclrtGetMemInfo(ACL_HBM_MEM, &during, &total));
  EXPECT_TRUE(on_gpu() || before - during == 64);  // a GPU counts in its own pages
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(block) % (on_gpu() ? 256 : 512), 0U);

  fails(aclrtFree(pinned), bad_parameter, "is pinned host memory");
  fails(aclrtFreeHost(block), bad_parameter, "is device memory");
  fails(aclrtFree(static_cast<char*>(block) + 1), bad_parameter, "not at its start");
  fails(aclrtFree(&total), bad_parameter, "not allocated by this runtime");
  ok(aclrtFree(block));
  ok(aclrtFreeHost(pinned));
  ok(aclrtGetMemInfo(ACL_HBM_MEM, &during, &total));
  EXPECT_TRUE(on_gpu() || during == before);
  void* next = device(64);  // must not take the freed address
  fails(aclrtFree(block), bad_parameter, "double free");
  fails(aclrtFreeHost(pinned), bad_parameter, "double free");
  fails(aclrtMemcpy(next, 64, block, 1, across), bad_parameter, "src points to memory that has");
  ok(aclrtFree(nullptr));
  fails(aclrtMallocAlign32(&block, SIZE_MAX, ACL_MEM_MALLOC_HUGE_FIRST),
        ACL_ERROR_RT_MEMORY_ALLOCATION, "out of memory");

  // Once enough others have been freed, a block is forgotten and its address may come back.
  for (int i = 0; i < 3000; ++i) {
    ok(aclrtMalloc(&block, i == 0 ? 8 << 20 : 64, ACL_MEM_MALLOC_HUGE_FIRST));
    ok(aclrtMemset(block, 64, 0, 64));
    ok(aclrtFree(block));
  }
}

TEST_F(AclRuntime, CopiesStayWithinBounds) {
  auto* block = static_cast<char*>(device(16));
  char host[32] = {};
  fails(aclrtMemcpy(block, 8, host, 9, upward), bad_parameter, "capacity, 8");
  fails(aclrtMemcpy(block, 32, host, 17, upward), bad_parameter, "dst runs past the end");
  fails(aclrtMemcpyAsync(host, 32, block + 8, 9, ACL_MEMCPY_DEVICE_TO_HOST, stream), bad_parameter,
        "src runs past the end");
  fails(aclrtMemcpy(nullptr, 8, host, 8, upward), bad_parameter, "dst is null");
  fails(aclrtMemcpy(block, 8, nullptr, 8, upward), bad_parameter, "src is null");
  fails(aclrtMemcpy(block, 8, host, 8, static_cast<aclrtMemcpyKind>(77)), bad_parameter, "77");
  fails(aclrtMemset(block, 4, 0, 5), bad_parameter, "capacity, 4");
  fails(aclrtMemsetAsync(block + 1, SIZE_MAX, 0, SIZE_MAX, stream), bad_parameter, "runs past");
  EXPECT_EQ(download_text(block, 16), std::string(16, '\xff'));
  ok(aclrtMemcpy(nullptr, 0, nullptr, 0, upward));
  ok(aclrtMemset(block, 16, 'a', 16));
  ok(aclrtMemcpy(block + 14, 2, "bc", 2, upward));
  ok(aclrtMemcpy(host, 32, block + 12, 4, ACL_MEMCPY_DEFAULT));
  EXPECT_EQ(std::string(host), "aabc");
}

TEST_F(AclRuntime, LaunchesReturnBeforeTheWorkIsDone) {
  aclrtEvent event = nullptr;
  ok(aclrtCreateEvent(&event));
  // The worker may win any one race, but a stream that blocked its caller would win them all.
  bool overtaken = false;
  for (int attempt = 0; attempt < 50 && !overtaken; ++attempt) {
    aclrtStreamStatus of_stream{};
    aclrtEventRecordedStatus of_event{};
    keep_busy(stream);
    ok(aclrtRecordEvent(event, stream));
    ok(aclrtStreamQuery(stream, &of_stream));
    ok(aclrtQueryEventStatus(event, &of_event));
    overtaken = of_stream == ACL_STREAM_STATUS_NOT_READY &&
                of_event == ACL_EVENT_RECORDED_STATUS_NOT_READY &&
                aclrtSynchronizeStreamWithTimeout(stream, 0) == ACL_ERROR_RT_STREAM_SYNC_TIMEOUT;
    ok(aclrtSynchronizeStreamWithTimeout(stream, -1));
    ok(aclrtStreamQuery(stream, &of_stream));
    EXPECT_EQ(of_stream, ACL_STREAM_STATUS_COMPLETE);
  }
  EXPECT_TRUE(overtaken);
  ok(aclrtDestroyEvent(event));
}

TEST_F(AclRuntime, WorkBehindAnEventGoesOnWithNobodyWaiting) {
  aclrtEvent event = nullptr;
  ok(aclrtCreateEvent(&event));
  constexpr std::size_t bytes = 1 << 18;
  void* block = device(bytes);
  for (int round = 0; round < 100; ++round) {
    ok(aclrtMemsetAsync(block, bytes, 1, bytes, stream));
    ok(aclrtRecordEvent(event, stream));
    ok(aclrtMemsetAsync(block, bytes, 2, bytes, stream));
    ok(aclrtSynchronizeEvent(event));
    // A wait with a timeout runs no work itself.
    ASSERT_EQ(aclrtSynchronizeStreamWithTimeout(stream, 60'000), ACL_SUCCESS);
  }
  ok(aclrtDestroyEvent(event));
}

TEST_F(AclRuntime, SmallWorkWaitsItsTurnAndAnEventOrdersTwoStreams) {
  auto* cells = static_cast<char*>(device(3));
  aclrtStream second = nullptr;
  aclrtEvent event = nullptr;
  ok(aclrtCreateStream(&second));
  ok(aclrtCreateEventWithFlag(&event, ACL_EVENT_SYNC));
  ok(aclrtStreamWaitEvent(second, event));  // never recorded: waits for nothing
  keep_busy(stream);
  ok(aclrtMemsetAsync(cells, 1, 'a', 1, stream));
  ok(aclrtMemcpyAsync(cells + 1, 1, cells, 1, across, stream));
  ok(aclrtMemsetAsync(cells, 1, 'b', 1, stream));
  ok(aclrtRecordEvent(event, stream));
  ok(aclrtStreamWaitEvent(stream, event));
  ok(aclrtStreamWaitEvent(second, event));
  ok(aclrtResetEvent(event, second));
  ok(aclrtDestroyEvent(event));
  ok(aclrtMemcpyAsync(cells + 2, 1, cells, 1, across, second));
  ok(aclrtDestroyStream(second));
  // Read behind the first stream's back, since aclrtMemcpy would wait for it.
  std::string seen(3, '?');
  ok(aclrtMemcpyAsync(seen.data(), 3, cells, 3, ACL_MEMCPY_DEVICE_TO_HOST, nullptr));
  ok(aclrtSynchronizeStream(nullptr));
  EXPECT_EQ(seen, "bab");
  fails(aclrtDestroyStream(second), bad_parameter, "stream has been destroyed");
}

TEST_F(AclRuntime, EventsMeasureTheWorkBetweenThem) {
  aclrtEvent start = nullptr;
  aclrtEvent end = nullptr;
  aclrtEventRecordedStatus status{};
  float ms = 0;
  ok(aclrtCreateEvent(&start));
  ok(aclrtCreateEventWithFlag(&end, ACL_EVENT_TIME_LINE));
  ok(aclrtRecordEvent(start, stream));
  fails(aclrtEventElapsedTime(&ms, start, end), bad_parameter, "end has not been recorded");
  keep_busy(stream);
  ok(aclrtRecordEvent(end, stream));
  ok(aclrtSynchronizeEvent(end));
  ok(aclrtEventElapsedTime(&ms, start, end));
  EXPECT_GT(ms, 0);
  ok(aclrtQueryEventStatus(end, &status));
  EXPECT_EQ(status, ACL_EVENT_RECORDED_STATUS_COMPLETE);
  ok(aclrtResetEvent(end, stream));
  ok(aclrtQueryEventStatus(end, &status));
  EXPECT_EQ(status, ACL_EVENT_RECORDED_STATUS_NOT_READY);
  ok(aclrtDestroyEvent(start));
  ok(aclrtDestroyEvent(end));
}

TEST_F(AclRuntime, ASourceMayGoAwayAsSoonAsItsCopyIsQueued) {
  void* block = device(8);
  void* pinned = nullptr;
  ok(aclrtMallocHost(&pinned, 4));
  float value = 1;
  std::memcpy(pinned, &value, 4);
  keep_busy(stream);
  ok(aclrtMemcpyAsync(block, 4, pinned, 4, upward, stream));
  ok(aclrtFreeHost(pinned));
  keep_busy(stream);
  ok(aclrtMemcpyAsync(static_cast<char*>(block) + 4, 4, &value, 4, upward, stream));
  value = 2;
  EXPECT_EQ(download(block, 2), (std::vector<float>{1, 1}));
}

}  // namespace
}  // namespace samedice::test
