#include "internals.h"
#include "samedice/info.h"
#include "state.h"

namespace samedice::cudart {

namespace {

void require_device(int device) {
  if (device == 0) return;
  throw Failure(cudaErrorInvalidDevice,
                "device is " + std::to_string(device) + "; the only one is 0");
}

std::optional<std::string> stream_problem(cudaStream_t stream) {
  if (is_default(stream) || state().streams.find(stream)) return std::nullopt;
  return state().streams.why_missing(stream);
}

template <class Object>
void destroy_all(compat::Handles<Object>& table) {
  for (const auto& entry : table.all()) table.remove(entry.first);
}

}  // namespace
}  // namespace samedice::cudart

using namespace samedice::cudart;

const Internals* samedice_cuda_internals() {
  static const Internals internals{state().allocations, stream_problem, submit};
  return &internals;
}

cudaError_t cudaGetDeviceCount(int* count) {
  return guarded(__func__, [&] { *not_null("count", count) = 1; });
}

cudaError_t cudaGetDevice(int* device) {
  return guarded(__func__, [&] { *not_null("device", device) = 0; });
}

cudaError_t cudaSetDevice(int device) {
  return guarded(__func__, [&] { require_device(device); });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* prop, int device) {
  return guarded(__func__, [&] {
    require_device(device);
    // 8.0 is the first compute capability for which programs allow bfloat16.
    *not_null("prop", prop) = {.name = "samedice CPU stand-in",
                               .totalGlobalMem = samedice::compat::host_memory::total_bytes(),
                               .major = 8,
                               .minor = 0,
                               .multiProcessorCount = samedice::info().threads,
                               .managedMemory = 1};
  });
}

cudaError_t cudaDeviceSynchronize() {
  return guarded(__func__, [] {
    const auto streams = state().streams.all();
    const std::lock_guard lock(state().mutex);
    for (const auto& entry : streams) {
      if (entry.second->capturing()) {
        throw Failure(cudaErrorStreamCaptureUnsupported, "a stream is being captured");
      }
    }
  });
}

cudaError_t cudaDeviceReset() {
  return guarded(__func__, [] {
    destroy_all(state().streams);
    destroy_all(state().events);
    destroy_all(state().graphs);
    destroy_all(state().execs);
    state().allocations.release_all();
  });
}

cudaError_t cudaRuntimeGetVersion(int* version) {
  return guarded(__func__, [&] { *not_null("version", version) = CUDART_VERSION; });
}

cudaError_t cudaDriverGetVersion(int* version) {
  return guarded(__func__, [&] { *not_null("version", version) = CUDART_VERSION; });
}
