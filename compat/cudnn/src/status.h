// Inside the layer a failure is an exception. guarded() turns it into a status.
#pragma once

#include <cudnn.h>

#include <memory>
#include <new>
#include <stdexcept>
#include <string>

#include "common/handles.h"
#include "samedice/error.h"

namespace samedice::cudnn {

struct Refusal : std::runtime_error {
  Refusal(const std::string& cause, cudnnStatus_t code) : std::runtime_error(cause), status(code) {}

  cudnnStatus_t status;
};

// cuDNN gives the plain status of a category, not the suffixed ones, and programs compare with it.
[[noreturn]] inline void refuse(const std::string& cause,
                                cudnnStatus_t status = CUDNN_STATUS_BAD_PARAM) {
  throw Refusal(cause, status);
}

cudnnStatus_t fail(cudnnStatus_t status, const char* call, const char* cause) noexcept;

template <class Body>
cudnnStatus_t guarded(const char* call, const Body& body) noexcept {
  try {
    body();
    return CUDNN_STATUS_SUCCESS;
  } catch (const Refusal& refusal) {
    return fail(refusal.status, call, refusal.what());
  } catch (const Error& error) {
    const bool on_gpu = error.kind() == Error::Kind::device;
    return fail(on_gpu ? CUDNN_STATUS_EXECUTION_FAILED : CUDNN_STATUS_BAD_PARAM, call,
                error.what());
  } catch (const std::bad_alloc&) {
    return fail(CUDNN_STATUS_ALLOC_FAILED, call, "out of memory");
  } catch (const std::exception& error) {
    return fail(CUDNN_STATUS_INTERNAL_ERROR, call, error.what());
  }
}

template <class T>
T* not_null(const char* name, T* pointer) {
  if (pointer == nullptr) refuse(std::string(name) + " is null");
  return pointer;
}

// The live objects behind one type of handle, which Object::tag tells from the others.
template <class Object>
class Table {
 public:
  template <class Handle>
  static void create(const char* name, Handle* handle) {
    not_null(name, handle);
    *handle = static_cast<Handle>(handles().add(std::make_shared<Object>()));
  }

  static std::shared_ptr<Object> find(const std::string& name, const void* handle) {
    if (auto object = handles().find(handle)) return object;
    refuse(name + " " + handles().why_missing(handle));
  }

  static void destroy(const std::string& name, const void* handle) {
    if (handle == nullptr || handles().remove(handle)) return;
    refuse(name + " " + handles().why_missing(handle));
  }

 private:
  static compat::Handles<Object>& handles() {
    // Never destroyed, because programs destroy handles in their own static destructors.
    static auto& instance = *new compat::Handles<Object>(Object::tag);
    return instance;
  }
};

}  // namespace samedice::cudnn
