// Queues, copies and launches.
#include <cmath>
#include <numeric>
#include <optional>
#include <stdexcept>

#include "samedice/info.h"
#include "support.h"

using namespace AscendC;
using samedice::ascendc::launch;

// Adds `addend` to 16 values in each block.
extern "C" __global__ __aicore__ void add(GM_ADDR x, GM_ADDR y, float addend) {
  GlobalTensor<half> in;
  GlobalTensor<half> out;
  in.SetGlobalBuffer(reinterpret_cast<__gm__ half*>(x) + 16 * GetBlockIdx());
  out.SetGlobalBuffer(reinterpret_cast<__gm__ half*>(y), 48);
  TPipe pipe;
  TQue<QuePosition::VECIN, 1> queue;
  TBuf<TPosition::VECCALC> sums;
  pipe.InitBuffer(queue, 1, 32);
  pipe.InitBuffer(sums, 32);
  LocalTensor<half> local = queue.AllocTensor<half>();
  DataCopy(local, in, 16);
  queue.EnQue<half>(local);
  local = queue.DeQue<half>();
  for (int i = 0; i < 16; ++i) sums.Get<half>().SetValue(i, local.GetValue(i) + addend);
  PipeBarrier<PIPE_V>();
  DataCopy(out[16 * GetBlockIdx()], sums.Get<half>(), 16);
  queue.FreeTensor(local);
}
SAMEDICE_DEFINE_ACLRTLAUNCH(add)

namespace {

TEST_F(Kernel, TakesAnyPointerForGlobalMemory) {
  const std::vector<half> x(64, 1.5F);
  std::vector<half> y(48, 0.0F);
  ASSERT_TRUE(launch(2, add, x.data(), static_cast<void*>(y.data()), 2).ok());
  for (int i = 0; i < 48; ++i) EXPECT_EQ(y[i], i < 32 ? 3.5F : 0);
  EXPECT_EQ(aclrtlaunch_add(3, nullptr, x.data(), y.data(), 1.0F), 0U);
  EXPECT_EQ(y[47], 2.5F);
  EXPECT_EQ(aclrtlaunch_add(4, nullptr, x.data(), y.data(), 1.0F), 100000U);
  EXPECT_NE(launch(1, add, nullptr, y.data(), 1).fault.find("non-null"), std::string::npos);
}

TEST_F(Kernel, EachBlockRunsOnceAndTheLowestFaultIsReported) {
  for (const int threads : {1, 3}) {
    samedice::set_threads(threads);
    std::vector<int64_t> seen(40);
    const auto status = launch(40, [&] {
      if (GetBlockIdx() % 10 == 7) TBuf<>().Get<float>();
      global_of(seen).SetValue(GetBlockIdx(), seen[GetBlockIdx()] + GetBlockNum());
    });
    for (int block = 0; block < 40; ++block) EXPECT_EQ(seen[block], block % 10 == 7 ? 0 : 40);
    EXPECT_EQ(status.fault,
              "TBuf::Get: TPipe::InitBuffer has not been called on this TQue or TBuf (in block 7)");
    EXPECT_EQ(GetBlockIdx(), 0);
    EXPECT_EQ(GetBlockNum(), 1);
  }
}

TEST_F(Kernel, LaunchThrowsNothing) {
  EXPECT_EQ(launch(0, [] {}).fault, "launch: blocks is 0; it must be at least 1");
  EXPECT_EQ(launch(2, [] { throw std::runtime_error("oh"); }).fault, "kernel: oh (in block 0)");
}

TEST_F(Kernel, AFaultGoesToStderrAndStopsWritesUntilTheNextKernel) {
  std::vector<float> out(8, 5);
  const auto kernel = [&](int count) {
    Scratch<float> scratch(8);
    PhiloxRandom(scratch.local, {0, 0}, {0, 0, 0, 0}, count);
    DataCopy(global_of(out), scratch.local, 8);
    DataCopyPad(global_of(out), scratch.local, {1, 4});
  };
  testing::internal::CaptureStderr();
  kernel(9);
  EXPECT_EQ(testing::internal::GetCapturedStderr(),
            "samedice: PhiloxRandom: the LocalTensor dstLocal is too short: it holds 8 elements, "
            "and 9 are needed\n");
  EXPECT_EQ(out, std::vector<float>(8, 5));
  kernel(8);
  EXPECT_LT(out[7], 1);
  EXPECT_TRUE(faulted("too short"));
}

TEST_F(Kernel, QueuesAreFirstInFirstOut) {
  TPipe pipe;
  TQue<TPosition::VECOUT, 2> queue;
  ASSERT_TRUE(pipe.InitBuffer(queue, 2, 33));
  for (const int value : {1, 2}) {
    const auto local = queue.AllocTensor<float>();
    EXPECT_EQ(local.GetSize(), 16U);
    EXPECT_TRUE(std::isnan(local.GetValue(15)));
    local.SetValue(3, value);
    EXPECT_TRUE(queue.EnQue(local));
  }
  EXPECT_EQ(queue.DeQue<float>()[2].GetValue(1), 1);
  EXPECT_EQ(queue.DeQue<float>().GetValue(3), 2);
}

TEST_F(Kernel, MisusedQueuesAreNamed) {
  std::optional<TPipe> pipe(std::in_place);
  TQue<TPosition::VECOUT, 1> queue;
  TQue<TPosition::VECIN, 1> other;
  queue.AllocTensor<float>();
  EXPECT_TRUE(faulted("InitBuffer has not been called"));
  EXPECT_FALSE(pipe->InitBuffer(queue, 0, 32));
  EXPECT_TRUE(faulted("buffer count is 0"));
  pipe->InitBuffer(queue, 1, -32);
  EXPECT_TRUE(faulted("size in bytes is -32"));
  pipe->InitBuffer(queue, 2, 32);
  pipe->InitBuffer(other, 1, 32);
  pipe->InitBuffer(other, 1, 32);
  EXPECT_TRUE(faulted("already has its buffers"));
  queue.DeQue<float>();
  EXPECT_TRUE(faulted("queue is empty"));

  const auto first = queue.AllocTensor<float>();
  const auto second = queue.AllocTensor<float>();
  queue.AllocTensor<float>();
  EXPECT_TRUE(faulted("all 2 buffers of the queue are in use"));
  other.EnQue(first);
  EXPECT_TRUE(faulted("came from another"));
  queue.EnQue(first);
  first.SetValue(0, 1);
  EXPECT_TRUE(faulted("is in its queue"));
  EXPECT_FALSE(queue.EnQue(second));
  EXPECT_TRUE(faulted("queue is full"));

  queue.FreeTensor(second);
  const auto again = queue.AllocTensor<float>();
  queue.FreeTensor(second);
  EXPECT_TRUE(faulted("already been freed"));
  pipe.reset();
  again.GetValue(0);
  EXPECT_TRUE(faulted("TPipe has been destroyed"));
  queue.DeQue<float>();
  EXPECT_TRUE(faulted("has been destroyed"));
}

TEST_F(Kernel, ReinterpretCastSeesTheSameBytes) {
  Scratch<uint32_t> scratch(16);
  PhiloxRandom<10>(scratch.local[8], {0, 0}, {0, 0, 0, 0}, 8);
  const LocalTensor<uint8_t> bytes = scratch.local[8].ReinterpretCast<uint8_t>();
  EXPECT_EQ(bytes.GetSize(), 32U);
  std::vector<uint8_t> out(32);
  DataCopy(global_of(out), bytes, 32);
  EXPECT_EQ(out[0], 0xD5);  // of 0x6627E8D5
  EXPECT_EQ(bytes.GetValue(3), 0x66);
  bytes[4].ReinterpretCast<float>().SetValue(0, 1);
  EXPECT_EQ(scratch.local.GetValue(9), 0x3F800000U);
  EXPECT_EQ(bytes[2].ReinterpretCast<float>().GetSize(), 0U);
  EXPECT_TRUE(faulted("starts at byte 34"));
}

TEST_F(Kernel, SizesAreThoseThatWereGiven) {
  Scratch<float> scratch(32);
  const LocalTensor<float> part = scratch.buffer.Get<float>(10);
  EXPECT_EQ(part.GetSize(), 10U);
  EXPECT_EQ(part[4].ReinterpretCast<half>().GetSize(), 12U);
  std::vector<float> memory(24, 7);
  DataCopy(part, global_of(memory), 16);  // whole units of 32 bytes
  EXPECT_EQ(scratch.local.GetValue(15), 7);
  EXPECT_EQ(global_of(memory)[4].GetSize(), 20U);
  EXPECT_EQ(global_of(memory)[25].GetSize(), 0U);
  EXPECT_EQ(samedice::ascendc::take_fault().fault, "");

  DataCopy(part, global_of(memory), 24);
  EXPECT_TRUE(faulted("too short"));
  for (const int length : {-1, 0, 33}) {
    EXPECT_EQ(scratch.buffer.Get<float>(length).GetSize(), 0U);
    EXPECT_TRUE(faulted("length is " + std::to_string(length) + "; it must be from 1 to 32"));
  }
  GlobalTensor<float> unsized;
  unsized.SetGlobalBuffer(memory.data());
  EXPECT_EQ(unsized.GetSize(), 0U);
  EXPECT_TRUE(faulted("give SetGlobalBuffer an element count"));
}

TEST_F(Kernel, ParenthesesReachAnElement) {
  Scratch<uint32_t> scratch(8);
  std::vector<uint32_t> memory{5, 6};
  PhiloxRandom<10>(scratch.local, {0, 0}, {0, 0, 0, 0}, 8);
  scratch.local(1) = global_of(memory)(1);
  EXPECT_EQ(scratch.local(0), 0x6627E8D5U);
  EXPECT_EQ(scratch.local.GetValue(1), 6U);
  scratch.local(8) = 1;
  EXPECT_TRUE(faulted("index 8 is outside"));
  static_assert(!std::is_assignable_v<decltype(GlobalTensor<half>()(0)), half>);
}

TEST_F(Kernel, CopiesAndElementsStayInBounds) {
  Scratch<int32_t> scratch(16);
  std::vector<int32_t> memory(20);
  std::iota(memory.begin(), memory.end(), 0);
  const std::vector<int32_t> before = memory;
  const GlobalTensor<int32_t> global = global_of(memory);
  DataCopy(scratch.local, global[4], 16);
  EXPECT_EQ(scratch.local.GetValue(15), global[9].GetValue(10));

  DataCopy(global[5], scratch.local, 16);
  EXPECT_TRUE(faulted("runs past the GlobalTensor"));
  DataCopy(scratch.local, global[5], 16);
  EXPECT_TRUE(faulted("runs past the GlobalTensor"));
  DataCopy(global[-1], scratch.local, 8);
  EXPECT_TRUE(faulted("lies before"));
  DataCopy(global, scratch.local[8], 16);
  EXPECT_TRUE(faulted("source LocalTensor is too short"));
  DataCopy(scratch.local[2], global, 8);
  EXPECT_TRUE(faulted("destination LocalTensor is misaligned"));
  DataCopy(global, scratch.local, 6);
  EXPECT_TRUE(faulted("multiple of 32 bytes"));
  DataCopy(global, scratch.local, -8);
  EXPECT_TRUE(faulted("count is -8"));
  DataCopyPad(global, scratch.local, {1, 65});
  EXPECT_TRUE(faulted("too short"));
  DataCopyPad(global, scratch.local, {1, UINT32_MAX});
  EXPECT_TRUE(faulted("too short"));
  DataCopyPad(global, scratch.local, {2, 4});
  EXPECT_TRUE(faulted("blockCount is 2"));
  scratch.local.SetValue(16, 0);
  EXPECT_TRUE(faulted("index 16 is outside"));
  scratch.local.GetValue(-1);
  EXPECT_TRUE(faulted("index -1 is outside"));
  global.SetValue(20, 0);
  EXPECT_TRUE(faulted("runs past"));
  EXPECT_EQ(memory, before);
}

}  // namespace
