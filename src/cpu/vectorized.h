// Lets the compiler vectorise ordinary loops for the active instruction set. The per-row formulas
// then stay scalar code, written once, and give the same bits at any width.
#pragma once

#include <cstdint>

#include "cpu/dispatch.h"

namespace samedice::cpu {

#if defined(SAMEDICE_SIMD_X86)
// Only these two carry the wider instructions; `flatten` pulls the body into them.
template <class Body>
__attribute__((target("avx2"), flatten)) void run_as_avx2(const Body& body) {
  body();
}
template <class Body>
__attribute__((target("avx512dq,avx512vl,avx512bw"), flatten)) void run_as_avx512(
    const Body& body) {
  body();
}
#endif

// For a loop over `count` items; a few are not worth it.
template <class Body>
void vectorized([[maybe_unused]] std::int64_t count, const Body& body) {
#if defined(SAMEDICE_SIMD_X86)
  const Isa isa = count < 8 ? Isa::plain : active_isa();
  if (isa == Isa::avx512) return run_as_avx512(body);
  if (isa == Isa::avx2) return run_as_avx2(body);
#endif
  body();
}

}  // namespace samedice::cpu
