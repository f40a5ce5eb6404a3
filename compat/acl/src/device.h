#pragma once

#include "acl/acl_base.h"

namespace samedice::acl {

struct Context {
  static constexpr char tag = 'c';

  aclrtContext handle = nullptr;
  aclrtStream default_stream = nullptr;
};

// The thread's current context, or else the device's default one. Throws if there is neither.
Context context_in_effect();

}  // namespace samedice::acl
