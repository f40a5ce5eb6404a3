#include "errors.h"

#include <cstdio>
#include <utility>

#include "common/report.h"

namespace samedice::cudart {
namespace {

thread_local cudaError_t last_error = cudaSuccess;
// Fixed in size, so that running out of memory can be reported too.
thread_local char last_cause[512];

struct Words {
  const char* name;
  const char* meaning;
};

Words words_for(cudaError_t error) {
#define WORDS(error, meaning) \
  case error:                 \
    return { #error, meaning }
  switch (error) {
    WORDS(cudaSuccess, "no error");
    WORDS(cudaErrorInvalidValue, "invalid argument");
    WORDS(cudaErrorMemoryAllocation, "out of memory");
    WORDS(cudaErrorInitializationError, "initialization error");
    WORDS(cudaErrorInvalidDevicePointer, "invalid device pointer");
    WORDS(cudaErrorInvalidMemcpyDirection, "invalid direction for a copy");
    WORDS(cudaErrorInsufficientDriver, "the driver is too old");
    WORDS(cudaErrorNoDevice, "no device");
    WORDS(cudaErrorInvalidDevice, "invalid device ordinal");
    WORDS(cudaErrorInvalidResourceHandle, "invalid resource handle");
    WORDS(cudaErrorIllegalState, "not possible in the present state");
    WORDS(cudaErrorNotReady, "device not ready");
    WORDS(cudaErrorIllegalAddress, "illegal memory access");
    WORDS(cudaErrorLaunchFailure, "launched work failed");
    WORDS(cudaErrorNotSupported, "operation not supported");
    WORDS(cudaErrorStreamCaptureUnsupported, "not allowed while a stream is being captured");
    WORDS(cudaErrorStreamCaptureMerge, "two captures cannot be merged");
    WORDS(cudaErrorStreamCaptureUnmatched, "the capture began on another stream");
    WORDS(cudaErrorCapturedEvent, "not allowed on an event recorded in a capture");
    WORDS(cudaErrorUnknown, "unknown error");
  }
#undef WORDS
  return {"unrecognized error code", "unrecognized error code"};
}

}  // namespace

cudaError_t fail(cudaError_t error, const char* call, const char* cause) noexcept {
  std::snprintf(last_cause, sizeof last_cause, "%s: %s", call, cause);
  compat::report(last_cause);
  return last_error = error;
}

}  // namespace samedice::cudart

using namespace samedice::cudart;

const char* cudaGetErrorName(cudaError_t error) { return words_for(error).name; }
const char* cudaGetErrorString(cudaError_t error) { return words_for(error).meaning; }
cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return last_error; }
const char* samedice_cuda_last_cause() { return last_cause; }
