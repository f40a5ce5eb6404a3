// Calls on a machine that has two GPUs.
#include <cuda_runtime.h>
#include <gtest/gtest.h>

#include <thread>

#include "samedice/error.h"
#include "samedice/random.h"
#include "simt/harness.h"
#include "support/expect.h"

namespace samedice::test {
namespace {

class TwoDevices : public testing::Test {
 protected:
  void SetUp() override {
    simt::settings() = {.devices = 2};
    cudaSetDevice(1);
    cudaMalloc(&on_second_, sizeof(float));
    cudaSetDevice(0);
  }
  void TearDown() override {
    cudaFree(on_second_);
    simt::settings() = {};
  }

  void draw(const Cuda& cuda) const { rand(View(on_second_, {1}), {.cuda = cuda}); }

  static int current() {
    int device = -1;
    cudaGetDevice(&device);
    return device;
  }

 private:
  float* on_second_ = nullptr;
};

TEST_F(TwoDevices, ACallOnTheSecondStartsNoContextOnTheFirst) {
  simt::has_context(0) = false;
  std::thread([&] {
    EXPECT_NO_THROW(draw({.device = 1}));
    EXPECT_EQ(current(), 0);
  }).join();
  EXPECT_FALSE(simt::has_context(0));
}

TEST_F(TwoDevices, ARefusedCallPutsTheCurrentDeviceBack) {
  const std::uint64_t state[2] = {};
  EXPECT_TRUE(refuses([&] { draw({.device = 1, .random_state = state}); }, Error::Kind::value,
                      {"cuda.random_state is in host memory", "GPU 1's"}));
  EXPECT_EQ(current(), 0);
}

TEST_F(TwoDevices, TheOtherOnesMemoryNeedsPeerAccess) {
  EXPECT_TRUE(refuses([&] { draw({}); }, Error::Kind::value,
                      {"rand: out is in another GPU's memory", "GPU 0's"}));
  simt::settings().peer_access = true;
  EXPECT_NO_THROW(draw({}));
}

}  // namespace
}  // namespace samedice::test
