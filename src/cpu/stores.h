// When to write around the cache.
#pragma once

#include "samedice/view.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace samedice::cpu {

// Non-temporal stores skip the read of the lines they replace. That pays for an output too large to
// stay in cache, but not in place, where the lines have just been read.
inline bool worth_streaming(const View& out, const void* input = nullptr) {
  constexpr std::int64_t least_bytes = 12 << 20;  // with its input, most of a 32 MiB cache
  return out.data != input && out.size() >= least_bytes / size_of(out.dtype);
}

// Each thread that streamed calls this, so that its stores are seen before the call returns.
inline void finish_streaming() {
#if defined(__x86_64__)
  _mm_sfence();
#endif
}

}  // namespace samedice::cpu
