#include "context.h"

#include <memory>

#include "handles.h"
#include "status.h"

namespace samedice::acl {
namespace {

// Null if the thread has none, or had the default one of a device that has since been reset.
std::shared_ptr<Context> find_current() {
  if (this_thread().context == nullptr) return nullptr;
  auto context = handles<Context>().find(this_thread().context);
  if (!context && !this_thread().context_is_default) {
    throw Failure(ACL_ERROR_RT_CONTEXT_NULL, "this thread's current context has been destroyed");
  }
  return context;
}

Context require(const std::shared_ptr<Context>& context) {
  if (!context) {
    throw Failure(
        ACL_ERROR_RT_CONTEXT_NULL,
        "this thread has no context; call aclrtSetDevice or aclrtSetCurrentContext first");
  }
  return *context;
}

}  // namespace

ThreadState& this_thread() {
  thread_local ThreadState state;
  return state;
}

std::atomic<aclrtContext>& default_context() {
  static std::atomic<aclrtContext> context;
  return context;
}

Context current_context() { return require(find_current()); }

Context context_in_effect() {
  const auto context = find_current();
  return require(context ? context : handles<Context>().find(default_context()));
}

}  // namespace samedice::acl
