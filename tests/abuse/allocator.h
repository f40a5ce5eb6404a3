// This program's operator new, which the libraries use too: it counts, and fails when asked to.
#pragma once

#include <cstdint>

namespace samedice::test {

// Lets `successes` more allocations through, on any thread, and refuses the next `failures`.
void fail_allocations(std::int64_t successes, std::int64_t failures);
// Returns whether one was refused.
bool stop_failing();
std::int64_t live_allocations();

}  // namespace samedice::test
