// Inside the library a fault is an exception. guarded() stops it before it reaches a kernel.
#pragma once

#include <cstdint>
#include <exception>
#include <stdexcept>
#include <string>

namespace samedice::ascendc::detail {

// The block that a thread is running.
struct Block {
  std::int64_t index = 0;
  std::int64_t count = 1;
  bool launched = false;  // false in a kernel that was called as a plain function
  bool halted = false;    // set by a fault; global memory is left alone from then on
  std::string fault;
  std::uint64_t bytes_out = 0;  // copied to global memory so far
};

Block& this_block();

using Fault = std::runtime_error;

void record_fault(const char* call, const char* cause) noexcept;

// Returns what `body` returns, or an empty value after a fault.
template <class Body>
auto guarded(const char* call, const Body& body) noexcept -> decltype(body()) {
  try {
    return body();
  } catch (const std::exception& error) {
    record_fault(call, error.what());
  } catch (...) {
    record_fault(call, "an unknown exception was thrown");
  }
  return decltype(body())();
}

}  // namespace samedice::ascendc::detail
