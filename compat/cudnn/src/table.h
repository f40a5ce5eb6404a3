#pragma once

#include <memory>
#include <string>

#include "common/handles.h"
#include "status.h"

namespace samedice::cudnn {

// The live objects behind one type of handle, which Object::tag tells from the others.
template <class Object>
class Table {
 public:
  template <class Handle>
  static void create(const char* name, Handle* handle) {
    not_null(name, handle);
    *handle = static_cast<Handle>(compat::handles<Object>().add(std::make_shared<Object>()));
  }

  static std::shared_ptr<Object> find(const std::string& name, const void* handle) {
    if (auto object = compat::handles<Object>().find(handle)) return object;
    refuse(name + " " + compat::handles<Object>().why_missing(handle));
  }

  static void destroy(const std::string& name, const void* handle) {
    if (handle == nullptr || compat::handles<Object>().remove(handle)) return;
    refuse(name + " " + compat::handles<Object>().why_missing(handle));
  }
};

}  // namespace samedice::cudnn
