#include "allocator.h"

#include <atomic>
#include <cstdlib>
#include <new>

namespace samedice::test {
namespace {

std::atomic<std::int64_t> until_failure, to_fail, live;
std::atomic<bool> refused;

void* allocate(std::size_t bytes) noexcept {
  if (to_fail > 0 && until_failure-- <= 0 && to_fail-- > 0) {
    refused = true;
    return nullptr;
  }
  ++live;
  return std::malloc(bytes);
}

void release(void* address) noexcept {
  if (address != nullptr) --live;
  std::free(address);
}

void* or_throw(void* address) { return address != nullptr ? address : throw std::bad_alloc(); }

}  // namespace

void fail_allocations(std::int64_t successes, std::int64_t failures) {
  refused = false;
  until_failure = successes;
  to_fail = failures;
}

bool stop_failing() {
  to_fail = 0;
  return refused;
}

std::int64_t live_allocations() { return live; }

}  // namespace samedice::test

using namespace samedice::test;

// Every form, since a sanitizer's own do not call one another.
void* operator new(std::size_t bytes) { return or_throw(allocate(bytes)); }
void* operator new[](std::size_t bytes) { return or_throw(allocate(bytes)); }
void* operator new(std::size_t bytes, const std::nothrow_t&) noexcept { return allocate(bytes); }
void* operator new[](std::size_t bytes, const std::nothrow_t&) noexcept { return allocate(bytes); }
void operator delete(void* address) noexcept { release(address); }
void operator delete[](void* address) noexcept { release(address); }
void operator delete(void* address, std::size_t) noexcept { release(address); }
void operator delete[](void* address, std::size_t) noexcept { release(address); }
