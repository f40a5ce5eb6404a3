#pragma once

#include "cpu/simd/lanes.h"
#include "cpu/softmax_kernels.h"

namespace samedice::cpu::simd {

// Walks through the memory that a Prefetch names.
class Fetcher {
 public:
  SAMEDICE_INLINE explicit Fetcher(const Prefetch& next)
      : base_(next.base), at_(next.distance), bytes_(next.bytes) {}

  // Fetches what goes with the next `elements`, at most one cache line.
  template <std::int64_t elements>
  SAMEDICE_INLINE void step() {
    prefetch(base_, at_);
    at_ += bytes_ * elements / 32;
  }

  SAMEDICE_INLINE void step_pair() {
    step<lesser(2 * lanes, 16)>();
    if constexpr (lanes == 16) step<16>();
  }

 private:
  const void* base_;
  std::int64_t at_;
  std::int64_t bytes_;
};

}  // namespace samedice::cpu::simd
