// Each warp runs as far as it can before the next one starts, which is the schedule that a missing
// barrier likes least.
#include "simt/threads.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <span>
#include <vector>

#include "fibre.h"
#include "simt/harness.h"
#include "simt/memory.h"

namespace samedice::simt {

Running running;

namespace {

constexpr int lanes = 32;
constexpr std::ptrdiff_t guard_bytes = 256;

enum class State { ready, at_exchange, at_barrier, at_cluster, done };

struct PendingCopy {
  void* to;
  const void* from;
};

struct Thread {
  Fibre* fibre = nullptr;
  State state = State::ready;
  int exchanges = 0, barriers = 0, arrivals = 0;
  std::vector<PendingCopy> copies;
};

struct Block {
  int index = 0;
  std::vector<Thread> threads;
  std::vector<std::uint64_t> offered;  // two rounds, since a lane may offer before another has read
  std::vector<std::byte> shared;
};

struct Cluster {
  const std::function<void()>* kernel = nullptr;
  std::deque<Fibre> fibres;
  std::vector<Block> blocks;
  Block* block = nullptr;
  Thread* thread = nullptr;
  std::string fault;
} cluster;

void pause(State state) {
  cluster.thread->state = state;
  cluster.thread->fibre->yield();
}

void run_threads() {
  for (;;) {
    (*cluster.kernel)();
    if (!cluster.thread->copies.empty()) fault("a copy to shared memory was never waited for");
    pause(State::done);
  }
}

int in_order(int i, std::size_t count) {
  return settings().reversed ? static_cast<int>(count) - 1 - i : i;
}

bool all_in(std::span<const Thread> threads, State state) {
  return std::all_of(threads.begin(), threads.end(), [=](auto& t) { return t.state == state; });
}

bool release(std::span<Thread> threads, State state) {
  if (!all_in(threads, state)) return false;
  for (Thread& thread : threads) thread.state = State::ready;
  return true;
}

void run_block(Block& block) {
  cluster.block = &block;
  running.block = block.index;
  const int warps = running.threads / lanes;
  do {
    for (int w = 0; w < warps; ++w) {
      const int first = in_order(w, warps) * lanes;
      do {
        for (int lane = 0; lane < lanes; ++lane) {
          running.thread = first + in_order(lane, lanes);
          cluster.thread = &block.threads[running.thread];
          if (cluster.thread->state == State::ready) cluster.thread->fibre->resume();
        }
      } while (release(std::span(block.threads).subspan(first, lanes), State::at_exchange));
    }
  } while (release(block.threads, State::at_barrier));
}

// Lets go the threads whose arrival all the others have matched.
bool release_cluster() {
  int arrived = INT32_MAX;
  for (const Block& block : cluster.blocks) {
    for (const Thread& thread : block.threads) arrived = std::min(arrived, thread.arrivals);
  }
  bool any = false;
  for (Block& block : cluster.blocks) {
    for (Thread& thread : block.threads) {
      if (thread.state != State::at_cluster || thread.arrivals > arrived) continue;
      thread.state = State::ready;
      any = true;
    }
  }
  return any;
}

void run_cluster(const Shape& shape, int first) {
  std::size_t fibres = 0;
  for (int rank = 0; rank < shape.cluster; ++rank) {
    Block& block = cluster.blocks[rank];
    block.index = first + rank;
    block.threads.assign(shape.threads, {});
    block.offered.resize(2 * block.threads.size());
    block.shared.assign(shape.shared_bytes + 2 * guard_bytes, std::byte{poison});
    for (Thread& thread : block.threads) {
      if (fibres == cluster.fibres.size()) cluster.fibres.emplace_back(run_threads);
      thread.fibre = &cluster.fibres[fibres++];
    }
  }
  do {
    for (int rank = 0; rank < shape.cluster; ++rank) {
      run_block(cluster.blocks[in_order(rank, shape.cluster)]);
    }
  } while (release_cluster());

  const auto intact = [](auto begin) {
    return std::count(begin, begin + guard_bytes, std::byte{poison}) == guard_bytes;
  };
  for (const Block& block : cluster.blocks) {
    if (!intact(block.shared.begin()) || !intact(block.shared.rbegin())) {
      fault("out-of-bounds write to shared memory");
    }
    if (all_in(block.threads, State::done)) continue;
    fault("a barrier or shuffle that some threads never reach");
    cluster.fibres.clear();
  }
}

}  // namespace

std::string run_grid(const Shape& shape, const std::function<void()>& kernel) {
  cluster.kernel = &kernel;
  cluster.fault.clear();
  cluster.blocks.resize(shape.cluster);
  running = {0, shape.threads, 0, shape.blocks};
  empty_cache();
  ++traffic().launches;
  traffic().most_blocks = std::max<std::int64_t>(traffic().most_blocks, shape.blocks);
  const int clusters = shape.blocks / shape.cluster;
  for (int i = 0; i < clusters && cluster.fault.empty(); ++i) {
    run_cluster(shape, in_order(i, clusters) * shape.cluster);
  }
  return cluster.fault;
}

void fault(const std::string& what) {
  if (!cluster.fault.empty()) return;
  cluster.fault = what + ", in thread " + std::to_string(running.thread) + " of block " +
                  std::to_string(running.block);
}

void sync_block() {
  if (cluster.thread->barriers++ != settings().removed_barrier) pause(State::at_barrier);
}

const std::uint64_t* exchange(std::uint64_t value) {
  std::uint64_t* round = &cluster.block->offered[cluster.thread->exchanges++ % 2 * running.threads];
  round[running.thread] = value;
  pause(State::at_exchange);
  return round + running.thread / lanes * lanes;
}

void arrive_at_cluster() { ++cluster.thread->arrivals; }
void wait_for_cluster() { pause(State::at_cluster); }

std::byte* shared_memory() { return cluster.block->shared.data() + guard_bytes; }

void copy_to_shared(void* to, const void* from) {
  const std::ptrdiff_t at = static_cast<std::byte*>(to) - shared_memory();
  if (at < 0 || at % 16 != 0 || at + 16 > std::ssize(cluster.block->shared) - 2 * guard_bytes) {
    return fault("misaligned or out-of-bounds copy to shared memory");
  }
  cluster.thread->copies.push_back({to, access(from, 16, Access::read)});
}

void wait_for_copies() {
  for (const PendingCopy& copy : cluster.thread->copies) std::memcpy(copy.to, copy.from, 16);
  cluster.thread->copies.clear();
}

const void* at_peer(const void* shared, int rank) {
  if (rank < 0 || rank >= std::ssize(cluster.blocks) ||
      all_in(cluster.blocks[rank].threads, State::done)) {
    fault("read from a block that has ended or is not in the cluster");
    return shared;
  }
  return cluster.blocks[rank].shared.data() +
         (static_cast<const std::byte*>(shared) - cluster.block->shared.data());
}

}  // namespace samedice::simt
