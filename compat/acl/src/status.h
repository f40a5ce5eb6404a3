// Errors travel as exceptions inside the layer, and become a status and a message at its edge.
#pragma once

#include <memory>
#include <stdexcept>
#include <string>

#include "acl/acl_base.h"
#include "aclnn/acl_meta.h"
#include "common/handles.h"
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

// State that is never destroyed, because programs release their handles from static destructors.
template <class T, auto... arguments>
T& immortal() {
  static T* const object = new T(arguments...);
  return *object;
}

// `Object::tag` tells its handles from the other kinds.
template <class Object>
compat::Handles<Object>& handles() {
  return immortal<compat::Handles<Object>, Object::tag>();
}

template <class Object>
[[noreturn]] void refuse_handle(const void* handle, const std::string& name, Codes codes) {
  throw Failure(handle == nullptr ? codes.null : codes.invalid,
                name + " " + handles<Object>().why_missing(handle));
}

template <class Object>
std::shared_ptr<Object> find_handle(const void* handle, const char* name, Codes codes) {
  auto object = handles<Object>().find(handle);
  if (!object) refuse_handle<Object>(handle, name, codes);
  return object;
}

template <class Object>
std::shared_ptr<Object> remove_handle(const void* handle, const char* name, Codes codes) {
  auto object = handles<Object>().remove(handle);
  if (!object) refuse_handle<Object>(handle, name, codes);
  return object;
}

}  // namespace samedice::acl
