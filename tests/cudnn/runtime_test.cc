// The stand-in for the CUDA runtime.
extern "C" {  // as some programs include it
#include <cudnn.h>
}

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <sys/resource.h>
#include <unistd.h>

#include <fstream>

#include "support.h"

namespace {

class Runtime : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_OK(cudaMalloc(&device, 16));
    ASSERT_OK(cudaMemset(device, 0, 16));
    ASSERT_OK(cudaStreamCreate(&stream));
    ASSERT_OK(cudaEventCreate(&event));
  }
  void TearDown() override { EXPECT_OK(cudaDeviceReset()); }

  char* device = nullptr;
  cudaStream_t stream = nullptr;
  cudaEvent_t event = nullptr;
};

TEST_F(Runtime, HasOneDevice) {
  int count = 0;
  cudaDeviceProp properties;
  ASSERT_OK(cudaGetDeviceCount(&count));
  EXPECT_EQ(count, 1);
  EXPECT_OK(cudaSetDevice(0));
  ASSERT_OK(cudaGetDeviceProperties(&properties, 0));
  EXPECT_STREQ(properties.name, "samedice CPU stand-in");
  EXPECT_TRUE(refused(cudaSetDevice(1), "device is 1", cudaErrorInvalidDevice));
  EXPECT_OK(cudaDeviceSynchronize());
  EXPECT_EQ(cudaPeekAtLastError(), 101);
  EXPECT_EQ(cudaGetLastError(), 101);
  EXPECT_OK(cudaGetLastError());
}

TEST_F(Runtime, CopiesInEveryDirection) {
  char* pinned = nullptr;
  ASSERT_OK(cudaMallocHost(&pinned, 16));
  ASSERT_OK(cudaMemcpy(device, "dice", 4, cudaMemcpyHostToDevice));
  ASSERT_OK(cudaMemsetAsync(device + 4, '-', 1, cudaStreamPerThread));
  ASSERT_OK(cudaMemcpy(device + 5, device, 3, cudaMemcpyDeviceToDevice));
  ASSERT_OK(cudaMemcpyAsync(pinned, device, 16, cudaMemcpyDeviceToHost, stream));
  ASSERT_OK(cudaStreamSynchronize(stream));
  EXPECT_STREQ(pinned, "dice-dic");
  EXPECT_TRUE(refused(cudaFree(pinned), "pinned"));
  EXPECT_OK(cudaFreeHost(pinned));
}

TEST_F(Runtime, MisusedMemoryIsNamed) {
  char host[32] = "unchanged";
  EXPECT_TRUE(refused(cudaMemcpy(host, device, 17, cudaMemcpyDeviceToHost), "src runs past"));
  EXPECT_TRUE(refused(cudaMemcpy(device + 9, host, 8, cudaMemcpyDefault), "dst runs past"));
  EXPECT_TRUE(refused(cudaMemcpy(host, device, 8, cudaMemcpyHostToDevice), "not device memory"));
  EXPECT_TRUE(refused(cudaMemcpy(nullptr, device, 8, cudaMemcpyDefault), "dst is null"));
  EXPECT_TRUE(refused(cudaMemcpy(host, device, 8, static_cast<cudaMemcpyKind>(9)), "kind is 9",
                      cudaErrorInvalidMemcpyDirection));
  EXPECT_TRUE(refused(cudaMemset(device + 16, 0, 1), "runs past"));
  EXPECT_TRUE(refused(cudaFree(device + 1), "not at its start"));
  EXPECT_TRUE(refused(cudaFree(host), "was not allocated"));
  ASSERT_OK(cudaFree(device));
  EXPECT_TRUE(refused(cudaFree(device), "double free"));
  EXPECT_TRUE(refused(cudaMemcpy(host, device, 8, cudaMemcpyDeviceToHost), "has been freed"));
  EXPECT_STREQ(host, "unchanged");
  EXPECT_TRUE(refused(cudaMalloc(&device, SIZE_MAX), "no memory", cudaErrorMemoryAllocation));
  EXPECT_TRUE(refused(cudaMalloc(static_cast<void**>(nullptr), 1), "ptr is null"));
  EXPECT_OK(cudaMalloc(&device, 0));
  EXPECT_EQ(device, nullptr);
  EXPECT_OK(cudaFree(nullptr));
}

// A sanitizer's allocator keeps freed blocks itself, and aborts at the limit.
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
TEST_F(Runtime, FreedMemoryCanBeHadAgainUnderALimit) {
  constexpr std::size_t bytes = 256 << 20;
  std::size_t pages = 0;
  rlimit usual{};
  ASSERT_TRUE(std::ifstream("/proc/self/statm") >> pages);
  ASSERT_OK(getrlimit(RLIMIT_AS, &usual));
  const rlimit room_for_one{pages * getpagesize() + bytes * 3 / 2, usual.rlim_max};
  ASSERT_OK(setrlimit(RLIMIT_AS, &room_for_one));
  for (int round = 0; round < 3; ++round) {
    EXPECT_OK(cudaMalloc(&device, bytes));
    EXPECT_OK(cudaFree(device));
  }
  ASSERT_OK(setrlimit(RLIMIT_AS, &usual));
}
#endif

TEST_F(Runtime, ResetReleasesEverything) {
  std::size_t available = 0;
  std::size_t total = 0;
  ASSERT_OK(cudaMemGetInfo(&available, &total));
  EXPECT_EQ(total - available, 16);
  ASSERT_OK(cudaDeviceReset());
  ASSERT_OK(cudaMemGetInfo(&available, &total));
  EXPECT_EQ(available, total);
  EXPECT_TRUE(refused(cudaStreamQuery(stream), "destroyed", cudaErrorInvalidResourceHandle));
  EXPECT_TRUE(refused(cudaEventDestroy(event), "destroyed", cudaErrorInvalidResourceHandle));
}

TEST_F(Runtime, EventsMeasureTime) {
  cudaEvent_t end = nullptr;
  float ms = -1;
  ASSERT_OK(cudaEventCreate(&end));
  ASSERT_OK(cudaEventRecord(event));
  EXPECT_TRUE(refused(cudaEventElapsedTime(&ms, event, end), "end has not been recorded",
                      cudaErrorInvalidResourceHandle));
  ASSERT_OK(cudaEventRecord(end, stream));
  ASSERT_OK(cudaEventSynchronize(end));
  ASSERT_OK(cudaEventElapsedTime(&ms, event, end));
  EXPECT_GT(ms, 0);
}

TEST_F(Runtime, ACaptureHoldsTheWorkOfStreamsThatJoinIt) {
  cudaStream_t side = nullptr;
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t exec = nullptr;
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  ASSERT_OK(cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking));
  EXPECT_TRUE(refused(cudaStreamBeginCapture(nullptr, cudaStreamCaptureModeGlobal), "default",
                      cudaErrorStreamCaptureUnsupported));
  ASSERT_OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  ASSERT_OK(cudaMemsetAsync(device, 'a', 3, stream));
  ASSERT_OK(cudaEventRecord(event, stream));
  ASSERT_OK(cudaStreamWaitEvent(side, event));
  ASSERT_OK(cudaMemsetAsync(device + 1, 'b', 1, side));
  ASSERT_OK(cudaStreamIsCapturing(side, &status));
  EXPECT_EQ(status, cudaStreamCaptureStatusActive);
  EXPECT_EQ(cudaStreamSynchronize(stream), cudaErrorStreamCaptureUnsupported);
  EXPECT_EQ(cudaDeviceSynchronize(), cudaErrorStreamCaptureUnsupported);
  EXPECT_EQ(cudaEventQuery(event), cudaErrorCapturedEvent);
  EXPECT_EQ(cudaStreamEndCapture(side, &graph), cudaErrorStreamCaptureUnmatched);
  ASSERT_OK(cudaStreamEndCapture(stream, &graph));
  EXPECT_EQ(cudaStreamEndCapture(stream, &graph), cudaErrorIllegalState);
  ASSERT_OK(cudaGraphInstantiate(&exec, graph, nullptr, nullptr, 0));
  ASSERT_OK(cudaGraphDestroy(graph));
  EXPECT_STREQ(device, "");
  ASSERT_OK(cudaGraphLaunch(exec, side));
  EXPECT_STREQ(device, "aba");
  ASSERT_OK(cudaFree(device));
  EXPECT_TRUE(refused(cudaGraphLaunch(exec, side), "has been freed"));
  EXPECT_OK(cudaGraphExecDestroy(exec));
}

TEST_F(Runtime, SixteenBitTypesRoundToNearestEven) {
  static_assert(sizeof(__half) == 2 && sizeof(__nv_bfloat16) == 2);
  EXPECT_EQ(__half2float(__float2half(2049)), 2048);
  EXPECT_EQ(__half2float(__float2half(2051)), 2052);
  EXPECT_EQ(__bfloat162float(__float2bfloat16(259)), 260);
}

}  // namespace
