// Each warp runs as far as it can before the next one starts, which is the schedule that a missing
// barrier likes least.
#include "simt/threads.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <span>
#include <utility>
#include <vector>

#include "fibre.h"
#include "simt/harness.h"
#include "simt/memory.h"

namespace samedice::simt {

Running running;

namespace {

constexpr int lanes = 32;
constexpr std::ptrdiff_t guard_bytes = 256;

enum class State { ready, at_exchange, at_barrier, at_cluster, at_mailbox, done };

struct PendingCopy {
  void* to;
  const void* from;
};

struct Thread {
  Fibre* fibre = nullptr;
  State state = State::ready;
  int exchanges = 0, barriers = 0, arrivals = 0, cluster_waits = 0;
  std::vector<PendingCopy> copies;
};

struct Letter {
  std::ptrdiff_t to;
  std::array<std::byte, 16> bytes;
};

struct Mailbox {
  std::ptrdiff_t at = -1;  // in shared memory, once it is open
  int open_after = 0;      // so many waits for the cluster
  std::size_t expected = 0;
  std::vector<Letter> letters;
  bool emptied = false;
};

struct Block {
  Mailbox mailbox;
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

// Lets go the threads whose arrival all the others have matched, or whose mail is complete.
bool release_cluster() {
  int arrived = INT32_MAX;
  for (const Block& block : cluster.blocks) {
    for (const Thread& thread : block.threads) arrived = std::min(arrived, thread.arrivals);
  }
  bool any = false;
  for (Block& block : cluster.blocks) {
    for (Thread& thread : block.threads) {
      const bool has_mail = block.mailbox.letters.size() == block.mailbox.expected;
      if (!(thread.state == State::at_cluster && thread.arrivals <= arrived) &&
          !(thread.state == State::at_mailbox && has_mail)) {
        continue;
      }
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
    block.mailbox = {};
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
    if (!all_in(block.threads, State::done)) {
      fault("a barrier or shuffle that some threads never reach, or mail that never comes");
      cluster.fibres.clear();
    } else if (!block.mailbox.letters.empty() && !block.mailbox.emptied) {
      fault("mail for a block that may have ended");
    }
  }
}

// The place of `bytes` in this block's shared memory, or -1 if they are misaligned or outside it.
std::ptrdiff_t shared_offset(const void* address, int bytes) {
  const std::ptrdiff_t at = static_cast<const std::byte*>(address) - shared_memory();
  const bool inside = at >= 0 && at + bytes <= std::ssize(cluster.block->shared) - 2 * guard_bytes;
  return inside && at % bytes == 0 ? at : -1;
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
  traffic().most_shared_bytes =
      std::max<std::int64_t>(traffic().most_shared_bytes, shape.shared_bytes);
  traffic().largest_cluster = std::max<std::int64_t>(traffic().largest_cluster, shape.cluster);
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
  ++traffic().exchanges;
  pause(State::at_exchange);
  return round + running.thread / lanes * lanes;
}

void arrive_at_cluster() { ++cluster.thread->arrivals; }

void wait_for_cluster() {
  if (++cluster.thread->cluster_waits != cluster.thread->arrivals)
    fault("a wait for the cluster without one arrival before it");
  pause(State::at_cluster);
}

std::byte* shared_memory() { return cluster.block->shared.data() + guard_bytes; }

void copy_to_shared(void* to, const void* from) {
  if (shared_offset(to, 16) < 0) return fault("misaligned or out-of-bounds copy to shared memory");
  cluster.thread->copies.push_back({to, access(from, 16, Access::read)});
}

void wait_for_copies() {
  for (const PendingCopy& copy : cluster.thread->copies) std::memcpy(copy.to, copy.from, 16);
  cluster.thread->copies.clear();
}

void open_mailbox(std::uint64_t* mailbox, int bytes) {
  Mailbox& own = cluster.block->mailbox;
  if (own.at >= 0 || bytes % 16 != 0) fault("a second mailbox, or one for part of a letter");
  own.at = shared_offset(mailbox, 8);
  own.open_after = cluster.thread->arrivals + 1;
  own.expected = bytes / 16;
}

void send(int rank, void* to, const void* value, std::uint64_t* mailbox) {
  if (rank < 0 || rank >= std::ssize(cluster.blocks)) return fault("mail leaves the cluster");
  Mailbox& theirs = cluster.blocks[rank].mailbox;
  if (theirs.at < 0 || theirs.at != shared_offset(mailbox, 8) ||
      cluster.thread->cluster_waits < theirs.open_after) {
    return fault("mail for a mailbox that may not be open");
  }
  Letter letter{shared_offset(to, 16), {}};
  if (letter.to < 0) return fault("misaligned or out-of-bounds mail");
  if (theirs.letters.size() == theirs.expected) return fault("more mail than was expected");
  std::memcpy(letter.bytes.data(), value, 16);
  theirs.letters.push_back(letter);
}

void wait_for_mail(std::uint64_t* mailbox) {
  Mailbox& own = cluster.block->mailbox;
  if (own.at < 0 || own.at != shared_offset(mailbox, 8))
    return fault("a wait at a mailbox that is not open");
  pause(State::at_mailbox);
  if (std::exchange(own.emptied, true)) return;
  for (const Letter& letter : own.letters)
    std::memcpy(shared_memory() + letter.to, letter.bytes.data(), 16);
}

}  // namespace samedice::simt
