// Threads, forks, failed allocations and very many calls leave no wrong result, hang or leak.
#include <acl/acl.h>
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "allocator.h"
#include "samedice/info.h"
#include "workloads.h"

namespace samedice::test {
namespace {

template <class Body>
void expect_in_a_child(const Body& holds) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(300);  // ends a hang
    _exit(holds() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

class Abuse : public testing::TestWithParam<Workload> {
 protected:
  void SetUp() override {
    set_threads(3);
    ASSERT_TRUE(GetParam().run(expected));
    ASSERT_FALSE(expected == fresh);
  }

  bool gives_the_result() const {
    Arrays arrays = fresh;
    return GetParam().run(arrays) && arrays == expected;
  }

  // Large enough for several threads, and for an ACL stream's own.
  const Arrays fresh{300, 1000};
  Arrays expected = fresh;
};

TEST_P(Abuse, EightThreadsAtOnce) {
  std::atomic<int> right = 0;
  std::vector<std::thread> threads(8);
  for (std::thread& thread : threads) {
    thread = std::thread([&] {
      for (int round = 0; round < 3; ++round) right += gives_the_result() ? 1 : 0;
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(right, 24);
}

TEST_P(Abuse, AForkAfterUse) {
  expect_in_a_child([&] { return gives_the_result(); });
  EXPECT_TRUE(gives_the_result());
}

// Fails each allocation in turn: that one alone, and then all from that one on.
TEST_P(Abuse, AFailedAllocationIsReportedOrHarmless) {
  for (const std::int64_t failures : {1, 1'000'000}) {
    bool refused = true;
    for (std::int64_t successes = 0; refused; ++successes) {
      Arrays arrays = fresh;
      bool done = false;
      fail_allocations(successes, failures);
      try {
        done = GetParam().run(arrays);
      } catch (const std::bad_alloc&) {
        done = false;
      }
      refused = stop_failing();
      ASSERT_TRUE(done ? arrays == expected : refused) << failures << " after " << successes;
    }
    EXPECT_TRUE(gives_the_result());
  }
}

// Over all workloads, that is more than a million calls.
TEST_P(Abuse, ManySmallCalls) {
  set_threads(1);
  Arrays arrays(2, 8);
  // The layers remember their last 1,024 freed blocks.
  for (int round = 0; round < 1100; ++round) GetParam().run(arrays);
  const Arrays first = arrays;
  const std::int64_t live = live_allocations();
  for (int round = 0; round < SAMEDICE_ROUNDS; ++round) {
    ASSERT_TRUE(GetParam().run(arrays) && arrays == first) << round;
  }
  EXPECT_LE(live_allocations(), live + 2);
}

INSTANTIATE_TEST_SUITE_P(, Abuse, testing::ValuesIn(workloads),
                         [](const auto& each) { return each.param.name; });

TEST(AclFork, AChildGoesOnWithABusyStream) {
  std::vector<char> memory(1 << 24);
  aclrtStream stream = nullptr;
  ASSERT_EQ(aclrtSetDevice(0) + aclrtCreateStream(&stream), 0);
  const auto fill = [&](int value) {
    return aclrtMemsetAsync(memory.data(), memory.size(), value, memory.size(), stream) == 0;
  };
  const auto goes_on = [&] {
    return aclrtSynchronizeStream(stream) == 0 && memory.back() == 9 && fill(10) &&
           aclrtDestroyStream(stream) == 0 && memory.back() == 10;
  };
  for (int value = 0; value < 10; ++value) ASSERT_TRUE(fill(value));
  expect_in_a_child(goes_on);
  EXPECT_TRUE(goes_on());
  aclrtResetDevice(0);
}

}  // namespace
}  // namespace samedice::test
