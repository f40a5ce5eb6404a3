#include "device_memory.h"

#include <algorithm>
#include <cstring>
#include <string>
#include <utility>

#include "acl/acl_rt.h"
#include "context.h"
#include "gpu.h"
#include "stream.h"

namespace samedice::acl {

void check_range(const char* name, const void* address, std::size_t bytes, Codes codes,
                 std::int64_t offset) {
  if (bytes == 0) return;
  require_pointer(address, name, codes);
  if (const auto problem = allocations().check(address, bytes, offset)) {
    throw Failure(codes.invalid, std::string(name) + " " + *problem);
  }
}

void check_reachable(const char* name, const void* address, Codes codes) {
  if (gpu() == nullptr || allocations().find(address)) return;
  throw Failure(codes.invalid, std::string(name) +
                                   " is in memory that the GPU cannot reach; it must be from "
                                   "aclrtMalloc or aclrtMallocHost");
}

namespace {

using compat::MemoryKind;

aclError allocate(const char* function, void** pointer, std::size_t bytes, MemoryKind kind) {
  return guarded(function, [&] {
    require_pointer(pointer, "pointer", runtime_codes);
    context_in_effect();
    const auto source = gpu() != nullptr ? gpu()->source(kind) : compat::host_source;
    void* block = allocations().allocate(bytes, kind, source);
    if (block == nullptr) {
      throw Failure(ACL_ERROR_RT_MEMORY_ALLOCATION,
                    "out of memory: cannot allocate " + std::to_string(bytes) + " bytes");
    }
    *pointer = block;
  });
}

aclError release(const char* function, void* pointer, MemoryKind kind) {
  return guarded(function, [&] {
    if (pointer == nullptr) return;
    wait_for_all_streams();
    if (const auto problem = allocations().release(pointer, kind)) {
      throw Failure(ACL_ERROR_INVALID_PARAM, "pointer " + *problem);
    }
  });
}

void check_destination(void* dst, std::size_t capacity, std::size_t bytes) {
  if (bytes > capacity) {
    throw Failure(ACL_ERROR_INVALID_PARAM, "the size is " + std::to_string(bytes) +
                                               " bytes; it must be at most dst's capacity, " +
                                               std::to_string(capacity));
  }
  check_range("dst", dst, bytes, runtime_codes);
}

bool is_on_gpu(const void* address) {
  if (gpu() == nullptr) return false;
  const auto block = allocations().find(address);
  return block && block->kind == MemoryKind::device;
}

// These two check their arguments and return the work.
Queue::Work copying(void* dst, std::size_t capacity, const void* src, std::size_t bytes,
                    aclrtMemcpyKind kind) {
  if (kind < ACL_MEMCPY_HOST_TO_HOST || kind > ACL_MEMCPY_DEFAULT) {
    throw Failure(ACL_ERROR_INVALID_PARAM,
                  "kind is " + std::to_string(kind) + "; it must be an aclrtMemcpyKind");
  }
  check_destination(dst, capacity, bytes);
  check_range("src", src, bytes, runtime_codes);
  if (bytes == 0) return [] {};
  const bool across = kind == ACL_MEMCPY_DEVICE_TO_DEVICE;
  if (across || kind == ACL_MEMCPY_HOST_TO_DEVICE) check_reachable("dst", dst, runtime_codes);
  if (across || kind == ACL_MEMCPY_DEVICE_TO_HOST) check_reachable("src", src, runtime_codes);
  if (!is_on_gpu(dst) && !is_on_gpu(src)) return [=] { std::memmove(dst, src, bytes); };
  const auto to = reinterpret_cast<std::uintptr_t>(dst);
  const auto from = reinterpret_cast<std::uintptr_t>(src);
  if (to == from) return [] {};
  if (to < from + bytes && from < to + bytes) {
    throw Failure(ACL_ERROR_INVALID_PARAM, "dst overlaps src; on a GPU they must be apart");
  }
  return [=] { gpu()->copy(dst, src, bytes); };
}

Queue::Work filling(void* dst, std::size_t capacity, std::int32_t value, std::size_t bytes) {
  check_destination(dst, capacity, bytes);
  if (bytes == 0) return [] {};
  if (is_on_gpu(dst)) return [=] { gpu()->fill(dst, value, bytes); };
  return [=] { std::memset(dst, value, bytes); };
}

void run_after_all_streams(const Queue::Work& work) {
  wait_for_all_streams();
  work();
}

std::int64_t as_elements(std::size_t bytes) { return static_cast<std::int64_t>(bytes / 4); }

}  // namespace
}  // namespace samedice::acl

using namespace samedice::acl;

aclError aclrtMalloc(void** pointer, size_t bytes, aclrtMemMallocPolicy /*policy*/) {
  return allocate(__func__, pointer, bytes, MemoryKind::device);
}

aclError aclrtMallocAlign32(void** pointer, size_t bytes, aclrtMemMallocPolicy /*policy*/) {
  // The size is rounded up to 32 bytes, unless that would wrap it round.
  return allocate(__func__, pointer, std::max(bytes, (bytes + 31) / 32 * 32), MemoryKind::device);
}

aclError aclrtMallocHost(void** pointer, size_t bytes) {
  return allocate(__func__, pointer, bytes, MemoryKind::pinned);
}

aclError aclrtFree(void* pointer) { return release(__func__, pointer, MemoryKind::device); }

aclError aclrtFreeHost(void* pointer) { return release(__func__, pointer, MemoryKind::pinned); }

aclError aclrtGetMemInfo(aclrtMemAttr /*attribute*/, size_t* freeBytes, size_t* totalBytes) {
  return guarded(__func__, [&] {
    require_pointer(freeBytes, "freeBytes", runtime_codes);
    require_pointer(totalBytes, "totalBytes", runtime_codes);
    if (gpu() != nullptr) {
      const Gpu::Capacity capacity = gpu()->capacity();
      *freeBytes = std::min(capacity.total, capacity.free + allocations().freed_device_bytes());
      *totalBytes = capacity.total;
      return;
    }
    const size_t total = samedice::compat::host_memory::total_bytes();
    *freeBytes = total - std::min(total, allocations().device_bytes());
    *totalBytes = total;
  });
}

aclError aclrtMemcpy(void* dst, size_t capacity, const void* src, size_t bytes,
                     aclrtMemcpyKind kind) {
  return guarded(__func__,
                 [&] { run_after_all_streams(copying(dst, capacity, src, bytes, kind)); });
}

aclError aclrtMemset(void* dst, size_t capacity, int32_t value, size_t bytes) {
  return guarded(__func__, [&] { run_after_all_streams(filling(dst, capacity, value, bytes)); });
}

aclError aclrtMemcpyAsync(void* dst, size_t capacity, const void* src, size_t bytes,
                          aclrtMemcpyKind kind, aclrtStream stream) {
  return guarded(__func__, [&] {
    const auto found = find_stream(stream, runtime_codes);
    const Queue::Ticket ticket =
        found->submit("aclrtMemcpyAsync", as_elements(bytes),
                      copying(dst, capacity, src, bytes, kind), runtime_codes);
    // Ordinary host memory can be freed without our knowing, as soon as this call returns.
    if (bytes > 0 && !allocations().find(src)) found->queue.wait(ticket);
  });
}

aclError aclrtMemsetAsync(void* dst, size_t capacity, int32_t value, size_t bytes,
                          aclrtStream stream) {
  return guarded(__func__, [&] {
    find_stream(stream, runtime_codes)
        ->submit("aclrtMemsetAsync", as_elements(bytes), filling(dst, capacity, value, bytes),
                 runtime_codes);
  });
}
