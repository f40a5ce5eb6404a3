#pragma once

#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace samedice::compat {

// Puts the cause of a failure on stderr, unless SAMEDICE_QUIET is 1. It is for interfaces whose
// programs print a bare status, or ignore it, and would never see the cause otherwise.
inline void report(const char* cause) noexcept {
  const char* quiet = std::getenv("SAMEDICE_QUIET");
  if (quiet == nullptr || std::strcmp(quiet, "1") != 0) {
    std::fprintf(stderr, "samedice: %s\n", cause);
  }
}

}  // namespace samedice::compat
