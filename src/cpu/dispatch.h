// Chooses between the instruction sets at run time.
//
// An operator declares a table of function pointers. plain/<operator>.cc fills one in portable
// C++, and simd/<operator>.cc is compiled once for each instruction set to fill the others.
#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "samedice/info.h"

namespace samedice::cpu {

inline constexpr std::array<std::string_view, 4> isa_names{"plain", "avx2", "avx512", "neon"};

#if defined(SAMEDICE_SIMD_X86) || defined(SAMEDICE_SIMD_NEON)
inline constexpr bool has_simd = true;
#else
inline constexpr bool has_simd = false;
#endif

std::vector<Isa> available_isas();
Isa active_isa();
void activate(Isa isa);

template <class Table, Isa isa>
const Table& kernels_for();

// Follows the definition of each table.
#define SAMEDICE_DECLARE_KERNELS(Table)           \
  template <>                                     \
  const Table& kernels_for<Table, Isa::plain>();  \
  template <>                                     \
  const Table& kernels_for<Table, Isa::avx2>();   \
  template <>                                     \
  const Table& kernels_for<Table, Isa::avx512>(); \
  template <>                                     \
  const Table& kernels_for<Table, Isa::neon>()

// Call this before any output is written: it throws if SAMEDICE_ISA holds an unknown name.
template <class Table>
const Table& active_kernels() {
  [[maybe_unused]] const Isa isa = active_isa();
#if defined(SAMEDICE_SIMD_X86)
  if (isa == Isa::avx512) return kernels_for<Table, Isa::avx512>();
  if (isa == Isa::avx2) return kernels_for<Table, Isa::avx2>();
#elif defined(SAMEDICE_SIMD_NEON)
  if (isa == Isa::neon) return kernels_for<Table, Isa::neon>();
#endif
  return kernels_for<Table, Isa::plain>();
}

}  // namespace samedice::cpu
