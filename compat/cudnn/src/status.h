// Inside the layer a failure is an exception. guarded() turns it into a status.
#pragma once

#include <cudnn.h>

#include <new>
#include <stdexcept>
#include <string>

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

}  // namespace samedice::cudnn
