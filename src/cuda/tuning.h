// Launch shapes other than the defaults, which `make gpu-check` times side by side.
#pragma once

#include <algorithm>

namespace samedice::cuda {

// From SAMEDICE_CUDA_TUNING, as in "threads=64,tile_kib=16". 0 stands for the default.
struct Tuning {
  int threads = 0;   // of a block
  int tile_kib = 0;  // of logits, in a block of the loss
  int cluster = 0;   // the most blocks that share a row, unless their tiles would be too large

  // For a kernel whose blocks usually have the most threads that they can.
  int threads_up_to(int most) const { return threads == 0 ? most : std::min(threads, most); }
};

// Follows changes to the variable only if it was set at the first call. Throws for a bad value.
Tuning tuning();

}  // namespace samedice::cuda
