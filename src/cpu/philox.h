#pragma once

#include <cstdint>

#include "cpu/dispatch.h"
#include "math/philox.h"
#include "plan/positions.h"
#include "samedice/view.h"

namespace samedice::cpu {

// The blocks at `first` and the counters that follow it.
struct PhiloxSequence {
  std::uint64_t key;
  math::Counter first;
  int rounds;
};

struct PhiloxKernels {
  // Writes `blocks` blocks, as words or as floats. Only the counter's lowest word counts up, and
  // it must not wrap.
  using Fill = void (*)(const PhiloxSequence& sequence, std::int64_t blocks, void* out,
                        bool stream);
  Fill words;
  Fill floats;
};
SAMEDICE_DECLARE_KERNELS(PhiloxKernels);

// How many blocks there are before the lowest word of this counter wraps.
inline std::int64_t blocks_before_carry(math::Counter counter) {
  return (std::int64_t{1} << 32) - math::low_word(counter.low);
}

void philox(const PhiloxSequence& sequence, const plan::Positions& positions, const View& out,
            bool streaming);

}  // namespace samedice::cpu
