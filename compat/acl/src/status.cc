#include "status.h"

#include <cstdio>
#include <new>

#include "common/report.h"
#include "samedice/error.h"

namespace samedice::acl {
namespace {

// A plain array: reporting cannot fail, and still works while the thread is exiting.
thread_local char recent_message[1024];

// Correct programs provoke these in order to learn the runtime's state.
bool is_routine(int status) {
  return status == ACL_ERROR_REPEAT_INITIALIZE || status == ACL_ERROR_RT_CONTEXT_NULL ||
         status == ACL_ERROR_RT_STREAM_SYNC_TIMEOUT;
}

}  // namespace

int report_exception(const char* function) noexcept {
  const auto report = [function](int status, const char* cause) {
    std::snprintf(recent_message, sizeof recent_message, "%s: %s", function, cause);
    if (!is_routine(status)) compat::report(recent_message);
    return status;
  };
  try {
    throw;
  } catch (const Failure& failure) {
    return report(failure.status(), failure.what());
  } catch (const Error& error) {
    return report(ACLNN_ERR_PARAM_INVALID, error.what());
  } catch (const std::bad_alloc&) {
    return report(ACL_ERROR_RT_MEMORY_ALLOCATION, "out of memory");
  } catch (const std::exception& error) {
    return report(ACL_ERROR_INTERNAL_ERROR, error.what());
  } catch (...) {
    return report(ACL_ERROR_INTERNAL_ERROR, "unknown error");
  }
}

void require_pointer(const void* pointer, const char* name, Codes codes) {
  if (pointer == nullptr) throw Failure(codes.null, std::string(name) + " is null");
}

void refuse(const std::string& name, const std::string& value, const std::string& allowed) {
  throw Failure(ACLNN_ERR_PARAM_INVALID, name + " is " + value + "; it must be " + allowed);
}

}  // namespace samedice::acl

const char* aclGetRecentErrMsg() { return samedice::acl::recent_message; }
