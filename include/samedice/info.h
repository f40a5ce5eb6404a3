// What this build can do on this machine.
#pragma once

#include <string_view>
#include <vector>

#include "samedice/export.h"

namespace samedice {

enum class Isa { plain, avx2, avx512, neon };

struct Info {
  std::string_view version;
  Isa isa;      // the instruction set in use
  int threads;  // the most that a call from this thread would use
  bool simd;    // false when built without Highway, which leaves only the plain path
  bool cuda;    // whether a CUDA back end is built in
};

// Like every operator, throws Error when SAMEDICE_ISA holds an unknown name.
SAMEDICE_API Info info();

// "plain", "avx2", "avx512" or "neon".
SAMEDICE_API std::string_view name_of(Isa isa);

// What the build, the CPU and SAMEDICE_ISA all allow, slowest first.
SAMEDICE_API std::vector<Isa> available_isas();

// Switches the whole process to one of available_isas(); the default is the last of them.
SAMEDICE_API void set_isa(Isa isa);

// The most threads for calls made from this thread. Until it is set, that is OpenMP's count, which
// this leaves as it is.
SAMEDICE_API void set_threads(int threads);

}  // namespace samedice
