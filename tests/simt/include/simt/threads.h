// Runs a grid: barriers, exchanges within a warp, shared memory and clusters.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>

#include "samedice/export.h"

namespace samedice::simt {

struct Shape {
  int blocks, threads, shared_bytes, cluster;
};

// Returns the first fault, or nothing.
std::string run_grid(const Shape& shape, const std::function<void()>& kernel);
// The kernel goes on, and its launch fails.
void fault(const std::string& what);

struct Running {
  int thread, threads, block, blocks;
};
SAMEDICE_API extern Running running;

SAMEDICE_API void sync_block();
// Every lane's value.
SAMEDICE_API const std::uint64_t* exchange(std::uint64_t value);
SAMEDICE_API void arrive_at_cluster();
SAMEDICE_API void wait_for_cluster();

// It starts as poison, and a copy arrives only when it is waited for.
SAMEDICE_API std::byte* shared_memory();
SAMEDICE_API void copy_to_shared(void* to, const void* from);
SAMEDICE_API void wait_for_copies();

// A block has one mailbox. Its letters, of 16 bytes, too arrive only when they are waited for.
SAMEDICE_API void open_mailbox(std::uint64_t* mailbox, int bytes);
SAMEDICE_API void send(int rank, void* to, const void* value, std::uint64_t* mailbox);
SAMEDICE_API void wait_for_mail(std::uint64_t* mailbox);

}  // namespace samedice::simt
