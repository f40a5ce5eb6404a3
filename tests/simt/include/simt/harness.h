// A GPU simulated on the CPU, one fibre a thread. This is what a test can set and see.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "samedice/export.h"

namespace samedice::simt {

struct Settings {
  // Blocks, warps and lanes run one after another, first to last or last to first. A missing
  // barrier often shows in one order only.
  bool reversed = false;
  // An H100's, but few processors, so that small tensors fill the device.
  int sm_count = 2;
  int shared_bytes = 227 * 1024;
  bool clusters = true;
  int largest_cluster = 16;  // for a kernel that has asked for more than 8 blocks
  int devices = 1;           // all alike, and at most 2
  bool peer_access = false;
  std::size_t memory_bytes = std::size_t{80} << 30;
  // Lets kernels use any host address, unchecked. SAMEDICE_SIMT_HOST_MEMORY=1 starts it as true.
  bool host_memory = false;
  // Leaves out each thread's nth sync_block(), counted from 0, to show that this is noticed.
  int removed_barrier = -1;
};
SAMEDICE_API Settings& settings();

// Bytes of global memory that kernels asked for. A cached read counts once a launch.
struct Traffic {
  std::int64_t read = 0, written = 0;
  std::int64_t in_packets = 0;  // of both, those in 128-bit accesses
  std::int64_t launches = 0;
  std::int64_t wide_products = 0;  // two a round of Philox
  std::int64_t exchanges = 0;      // within a warp, counted for each lane
  std::int64_t most_blocks = 0, most_shared_bytes = 0, largest_cluster = 0;  // of one launch

  std::int64_t moved() const { return read + written; }
};
SAMEDICE_API Traffic& traffic();

// Whether anything has made this device start its context.
SAMEDICE_API std::atomic<bool>& has_context(int device);

}  // namespace samedice::simt
