// The harness must be able to fail: each test runs a kernel that is right, and then its faulty
// twin.
#include "simt/harness.h"

#include <gtest/gtest.h>

#include <numeric>
#include <string>
#include <vector>

#include "cuda/packet.h"
#include "cuda/queue.h"

namespace samedice::cuda {
namespace {

constexpr int threads = 64;

struct Numbers {
  int* data;
  int twist;  // 0 in the kernel that is right
};

struct Outcome {
  std::vector<int> numbers;
  std::string fault;
};

Outcome run(void (*kernel)(Numbers), int twist, int cluster = 1) {
  Outcome outcome{std::vector<int>(threads), ""};
  std::iota(outcome.numbers.begin(), outcome.numbers.end(), 0);
  constexpr int bytes = threads * sizeof(int);
  void* data = nullptr;
  cudaMalloc(&data, bytes);
  cudaMemcpy(data, outcome.numbers.data(), bytes, cudaMemcpyHostToDevice);
  try {
    Queue({}).launch(kernel, {cluster, threads, bytes, cluster}, {static_cast<int*>(data), twist});
  } catch (const Error& error) {
    outcome.fault = error.what();
  }
  cudaMemcpy(outcome.numbers.data(), data, bytes, cudaMemcpyDeviceToHost);
  cudaFree(data);
  return outcome;
}

testing::AssertionResult only_the_twin_faults(void (*kernel)(Numbers), const char* what,
                                              int cluster = 1) {
  const std::string right = run(kernel, 0, cluster).fault;
  const std::string twin = run(kernel, 1, cluster).fault;
  if (right.empty() && twin.find(what) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "'" << right << "' and '" << twin << "'";
}

int* shared_ints() { return reinterpret_cast<int*>(shared_memory()); }

TEST(Harness, ARemovedBarrierShowsInOneOrder) {
  const auto broadcast_first = [](Numbers n) {
    if (thread_index() == 0) *shared_ints() = 7;
    if (n.twist == 0) sync_block();
    store(n.data + thread_index(), *shared_ints());
  };
  const std::vector<int> sevens(threads, 7);
  for (const bool reversed : {true, false}) {
    simt::settings().reversed = reversed;
    EXPECT_EQ(run(broadcast_first, 0).numbers, sevens);
    EXPECT_EQ(run(broadcast_first, 1).numbers == sevens, !reversed);
  }
}

TEST(Harness, ACopyArrivesOnlyWhenItIsWaitedFor) {
  const auto first_of_copy = [](Numbers n) {
    if (thread_index() != 0) return;
    copy_to_shared(shared_ints(), n.data + 4);
    if (n.twist == 0) wait_for_copies();
    store(n.data, *shared_ints());
    wait_for_copies();
  };
  EXPECT_EQ(run(first_of_copy, 0).numbers[0], 4);
  EXPECT_EQ(run(first_of_copy, 1).numbers[0], -1);
}

TEST(Harness, CatchesAMisalignedVectorLoad) {
  EXPECT_TRUE(only_the_twin_faults([](Numbers n) { load_packet(n.data + n.twist); },
                                   "misaligned read of 16 bytes"));
}

TEST(Harness, CatchesAnOutOfBoundsWrite) {
  EXPECT_TRUE(only_the_twin_faults([](Numbers n) { store(n.data + thread_index() + n.twist, 0); },
                                   "out-of-bounds write of 4 bytes, in thread 63"));
  EXPECT_TRUE(only_the_twin_faults([](Numbers n) { shared_ints()[thread_index() + n.twist] = 0; },
                                   "out-of-bounds write to shared memory"));
}

TEST(Harness, CatchesAWriteToWhatWasReadThroughTheCache) {
  EXPECT_TRUE(only_the_twin_faults(
      [](Numbers n) { store(n.data + 1 - n.twist, load_cached(n.data)); }, "after a cached read"));
}

TEST(Harness, CatchesAShuffleThatALaneSkips) {
  const auto exchange = [](Numbers n) {
    if (thread_index() >= n.twist) store(n.data + thread_index(), shuffle_xor(thread_index(), 1));
  };
  EXPECT_TRUE(only_the_twin_faults(exchange, "never reach"));
  EXPECT_EQ(run(exchange, 0).numbers[34], 35);
}

enum Slip { sends_early, reads_early, never_waits, expects_more, sends_twice };

template <Slip slip>
void swap_numbers(Numbers n) {
  const auto slips = [&](Slip which) { return n.twist != 0 && slip == which; };
  auto* const letter = reinterpret_cast<Packet<int>*>(shared_memory());
  auto* const mailbox = reinterpret_cast<std::uint64_t*>(letter + 1);
  if (thread_index() == 0) open_mailbox(mailbox, slips(expects_more) ? 32 : 16);
  arrive_at_cluster();
  if (!slips(sends_early)) wait_for_cluster();
  if (thread_index() < (slips(sends_twice) ? 2 : 1))
    send(1 - block_index(), letter, {{block_index() + 7}}, mailbox);
  if (thread_index() != 0 || slips(never_waits)) return;
  const int early = letter->values[0];
  wait_for_mail(mailbox);
  store(n.data + block_index(), slips(reads_early) ? early : letter->values[0]);
}

TEST(Harness, CatchesEachMisuseOfAMailbox) {
  for (const bool reversed : {true, false}) {
    simt::settings().reversed = reversed;
    EXPECT_TRUE(only_the_twin_faults(swap_numbers<sends_early>, "may not be open", 2));
    EXPECT_TRUE(only_the_twin_faults(swap_numbers<never_waits>, "may have ended", 2));
    EXPECT_TRUE(only_the_twin_faults(swap_numbers<expects_more>, "never comes", 2));
    EXPECT_TRUE(only_the_twin_faults(swap_numbers<sends_twice>, "more mail", 2));
    EXPECT_EQ(run(swap_numbers<reads_early>, 0, 2).numbers[0], 8);
    EXPECT_EQ(run(swap_numbers<reads_early>, 1, 2).numbers[0], -1);
  }
}

TEST(Harness, CountsTraffic) {
  simt::traffic() = {};
  run([](Numbers n) { store(n.data + 1, load_packet(n.data).values[0] + load_cached(n.data)); }, 0);
  EXPECT_EQ(simt::traffic().read, threads * 16 + 4);
  EXPECT_EQ(simt::traffic().written, threads * 4);
  EXPECT_EQ(simt::traffic().in_packets, threads * 16);
}

}  // namespace
}  // namespace samedice::cuda
