// From a handle to its object, or to a status that says why there is none.
#pragma once

#include <memory>
#include <string>

#include "common/handles.h"
#include "status.h"

namespace samedice::acl {

using compat::handles;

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
