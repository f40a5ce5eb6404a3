// Errors travel as exceptions inside the layer, and become a status and a message at its edge.
#pragma once

#include <stdexcept>
#include <string>

#include "acl/acl_base.h"
#include "aclnn/acl_meta.h"
#include "common/text.h"

namespace samedice::acl {

class Failure : public std::runtime_error {
 public:
  Failure(int status, const std::string& message) : std::runtime_error(message), status_(status) {}

  int status() const { return status_; }

 private:
  int status_;
};

// The runtime and aclnn number the same two mistakes differently.
struct Codes {
  int null;
  int invalid;
};
inline constexpr Codes runtime_codes{ACL_ERROR_INVALID_PARAM, ACL_ERROR_INVALID_PARAM};
inline constexpr Codes aclnn_codes{ACLNN_ERR_PARAM_NULLPTR, ACLNN_ERR_PARAM_INVALID};

// Prints the exception in flight, stores it for aclGetRecentErrMsg, and returns its status.
int report_exception(const char* function) noexcept;

// Every C function's body runs in here.
template <class Body>
int guarded(const char* function, const Body& body) noexcept {
  try {
    body();
    return ACL_SUCCESS;
  } catch (...) {
    return report_exception(function);
  }
}

void require_pointer(const void* pointer, const char* name, Codes codes);

// For an aclnn argument: "<name> is <value>; it must be <allowed>".
[[noreturn]] void refuse(const std::string& name, const std::string& value,
                         const std::string& allowed);

using compat::to_text;

}  // namespace samedice::acl
