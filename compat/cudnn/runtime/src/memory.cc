#include <algorithm>
#include <cstring>

#include "state.h"

namespace samedice::cudart {
namespace {

using compat::MemoryKind;

void allocate(void** ptr, std::size_t size, MemoryKind kind) {
  not_null("ptr", ptr);
  void* block = size > 0 ? state().allocations.allocate(size, kind, compat::host_source) : nullptr;
  // Not assigned, since `ptr` is usually a float** in disguise.
  std::memcpy(ptr, &block, sizeof block);
  if (size > 0 && block == nullptr) {
    throw Failure(cudaErrorMemoryAllocation, "no memory for " + std::to_string(size) + " bytes");
  }
}

void release(void* ptr, MemoryKind kind) {
  if (ptr == nullptr) return;
  if (const auto problem = state().allocations.release(ptr, kind)) {
    throw Failure(cudaErrorInvalidValue, "ptr " + *problem);
  }
}

void require_memory(const char* name, const void* ptr, std::size_t count, bool on_device) {
  not_null(name, ptr);
  if (on_device && !state().allocations.find(ptr)) {
    throw Failure(cudaErrorInvalidValue,
                  std::string(name) + " is not device memory, or has been freed");
  }
  if (const auto problem = state().allocations.check(ptr, count)) {
    throw Failure(cudaErrorInvalidValue, name + (" " + *problem));
  }
}

// A graph checks again at each launch, because the memory may be gone by then.
template <class Check, class Work>
void submit_checked(cudaStream_t stream, const Check& check, const Work& work) {
  check();
  submit(stream, [check, work] {
    check();
    work();
  });
}

void copy(void* dst, const void* src, std::size_t count, cudaMemcpyKind kind, cudaStream_t stream) {
  if (kind < cudaMemcpyHostToHost || kind > cudaMemcpyDefault) {
    throw Failure(cudaErrorInvalidMemcpyDirection,
                  "kind is " + std::to_string(kind) + "; it must be from 0 to 4");
  }
  if (count == 0) return;
  const bool both = kind == cudaMemcpyDeviceToDevice;
  const auto check = [=] {
    require_memory("dst", dst, count, both || kind == cudaMemcpyHostToDevice);
    require_memory("src", src, count, both || kind == cudaMemcpyDeviceToHost);
  };
  submit_checked(stream, check, [=] { std::memmove(dst, src, count); });
}

void fill(void* dst, int value, std::size_t count, cudaStream_t stream) {
  if (count == 0) return;
  const auto check = [=] { require_memory("dst", dst, count, true); };
  submit_checked(stream, check, [=] { std::memset(dst, value, count); });
}

}  // namespace
}  // namespace samedice::cudart

using namespace samedice::cudart;

cudaError_t cudaMalloc(void** ptr, size_t size) {
  return guarded(__func__, [&] { allocate(ptr, size, MemoryKind::device); });
}

cudaError_t cudaMallocManaged(void** ptr, size_t size, unsigned int /*flags*/) {
  return guarded(__func__, [&] { allocate(ptr, size, MemoryKind::device); });
}

cudaError_t cudaMallocAsync(void** ptr, size_t size, cudaStream_t stream) {
  return guarded(__func__, [&] {
    require_no_capture(stream);
    allocate(ptr, size, MemoryKind::device);
  });
}

cudaError_t cudaMallocHost(void** ptr, size_t size) {
  return guarded(__func__, [&] { allocate(ptr, size, MemoryKind::pinned); });
}

cudaError_t cudaHostAlloc(void** ptr, size_t size, unsigned int /*flags*/) {
  return guarded(__func__, [&] { allocate(ptr, size, MemoryKind::pinned); });
}

cudaError_t cudaFree(void* ptr) {
  return guarded(__func__, [&] { release(ptr, MemoryKind::device); });
}

cudaError_t cudaFreeAsync(void* ptr, cudaStream_t stream) {
  return guarded(__func__, [&] {
    require_no_capture(stream);
    release(ptr, MemoryKind::device);
  });
}

cudaError_t cudaFreeHost(void* ptr) {
  return guarded(__func__, [&] { release(ptr, MemoryKind::pinned); });
}

cudaError_t cudaMemGetInfo(size_t* available, size_t* total) {
  return guarded(__func__, [&] {
    not_null("available", available);
    *not_null("total", total) = samedice::compat::host_memory::total_bytes();
    *available = *total - std::min(*total, state().allocations.device_bytes());
  });
}

cudaError_t cudaMemcpy(void* dst, const void* src, size_t count, cudaMemcpyKind kind) {
  return guarded(__func__, [&] { copy(dst, src, count, kind, nullptr); });
}

cudaError_t cudaMemcpyAsync(void* dst, const void* src, size_t count, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return guarded(__func__, [&] { copy(dst, src, count, kind, stream); });
}

cudaError_t cudaMemset(void* dst, int value, size_t count) {
  return guarded(__func__, [&] { fill(dst, value, count, nullptr); });
}

cudaError_t cudaMemsetAsync(void* dst, int value, size_t count, cudaStream_t stream) {
  return guarded(__func__, [&] { fill(dst, value, count, stream); });
}
