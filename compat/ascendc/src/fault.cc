#include "fault.h"

#include <new>
#include <utility>

#include "common/report.h"
#include "samedice_ascendc/detail.h"

namespace samedice::ascendc::detail {

Block& this_block() {
  thread_local Block block;
  return block;
}

void record_fault(const char* call, const char* cause) noexcept {
  Block& block = this_block();
  // Later faults tend to follow from the first.
  if (std::exchange(block.halted, true)) return;
  try {
    block.fault = std::string(call) + ": " + cause;
  } catch (const std::bad_alloc&) {
    block.fault = "out of memory";  // short enough to need no allocation
  }
  if (!block.launched) compat::report(block.fault.c_str());
}

const char* clear_fault() noexcept {
  thread_local std::string cause;
  this_block().halted = false;
  cause = std::exchange(this_block().fault, {});
  return cause.c_str();
}

}  // namespace samedice::ascendc::detail
