// Inside the library a fault is an exception. guarded() stops it before it reaches a kernel.
#pragma once

#include <cstdint>
#include <exception>
#include <stdexcept>
#include <string>

#include "common/acl_device.h"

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

// Kernels run on the host, so they are refused while ACL's device memory is a GPU's.
inline void require_cpu_device() {
  static const bool on_gpu = compat::acl_device() == "cuda";
  if (on_gpu) {
    throw Fault(
        "SAMEDICE_ACL_DEVICE is cuda, but AscendC kernels run on the CPU and cannot reach a GPU's "
        "memory; it must be cpu or unset");
  }
}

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
