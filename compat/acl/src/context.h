// Which context a call works in.
#pragma once

#include <atomic>
#include <cstdint>

#include "acl/acl_base.h"

namespace samedice::acl {

struct Context {
  static constexpr char tag = 'c';

  aclrtContext handle = nullptr;
  aclrtStream default_stream = nullptr;
};

struct ThreadState {
  aclrtContext context = nullptr;
  bool context_is_default = false;
  std::int64_t users = 0;  // this thread's calls of aclrtSetDevice that have had no reset
};

ThreadState& this_thread();
// The device's own context, which is null while no thread uses the device.
std::atomic<aclrtContext>& default_context();

// These throw if there is none. The second falls back on the device's.
Context current_context();
Context context_in_effect();

}  // namespace samedice::acl
