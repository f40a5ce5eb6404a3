// Inside the stand-in a failure is an exception. guarded() turns it into an error code.
#pragma once

#include <cuda_runtime_api.h>

#include <new>
#include <stdexcept>
#include <string>

namespace samedice::cudart {

struct Failure : std::runtime_error {
  Failure(cudaError_t code, const std::string& cause) : std::runtime_error(cause), error(code) {}

  cudaError_t error;
};

cudaError_t fail(cudaError_t error, const char* call, const char* cause) noexcept;

template <class Body>
cudaError_t guarded(const char* call, const Body& body) noexcept {
  try {
    body();
    return cudaSuccess;
  } catch (const Failure& failure) {
    return fail(failure.error, call, failure.what());
  } catch (const std::bad_alloc&) {
    return fail(cudaErrorMemoryAllocation, call, "out of memory");
  } catch (const std::exception& error) {
    // From another library's work in a graph.
    return fail(cudaErrorLaunchFailure, call, error.what());
  }
}

template <class T>
T* not_null(const char* name, T* pointer) {
  if (pointer == nullptr) throw Failure(cudaErrorInvalidValue, std::string(name) + " is null");
  return pointer;
}

}  // namespace samedice::cudart
