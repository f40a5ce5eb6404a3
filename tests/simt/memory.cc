#include "simt/memory.h"

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <map>
#include <string>
#include <unordered_map>

#include "simt/harness.h"
#include "simt/threads.h"

namespace samedice::simt {
namespace {

constexpr std::uintptr_t device_tag = std::uintptr_t{1} << 56;
// Larger allocations are left unpoisoned, and take no memory until they are touched.
constexpr std::size_t huge = std::size_t{1} << 30;

struct Range {
  std::uintptr_t begin = 0, end = 0;
  int device = 0;

  bool holds(std::uintptr_t at, std::size_t bytes) const {
    return at >= begin && at < end && bytes <= end - at;
  }
};

struct State {
  std::map<std::uintptr_t, Range> allocations;  // by their end
  Range recent[2];                              // the last one read, and the last one written
  // What this launch read through the cache: a bit for each byte, by address over 16.
  std::unordered_map<std::uintptr_t, unsigned> cached;
  std::size_t device_bytes = 0;
};

State& state() {
  static auto* const the_state = new State;  // outlives the destructors that free device memory
  return *the_state;
}

Range allocation_at(std::uintptr_t at) {
  const auto found = state().allocations.upper_bound(at);
  return found != state().allocations.end() && found->second.holds(at, 1) ? found->second : Range{};
}

std::uintptr_t number(const void* address) { return reinterpret_cast<std::uintptr_t>(address); }
void* pointer(std::uintptr_t at) {
  return reinterpret_cast<void*>(at);  // NOLINT(performance-no-int-to-ptr)
}

void* refuse(const char* what, std::size_t bytes, Access kind) {
  fault(std::string(what) + (kind == Access::write ? " write of " : " read of ") +
        std::to_string(bytes) + " bytes");
  alignas(16) static char scratch[16];
  return std::memset(scratch, poison, sizeof scratch);
}

}  // namespace

Settings& settings() {
  static Settings current{.host_memory = std::getenv("SAMEDICE_SIMT_HOST_MEMORY") != nullptr};
  return current;
}

Traffic& traffic() {
  static Traffic counts;
  return counts;
}

void* allocate(std::size_t bytes, bool pinned, int device) {
  void* memory = nullptr;
  if (bytes >= huge) {
    memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) return nullptr;
  } else {
    // The slack keeps a small overrun from landing in the next allocation.
    if (posix_memalign(&memory, 256, bytes + 256) != 0) return nullptr;
    std::memset(memory, poison, bytes);
  }
  const std::uintptr_t at = number(memory) | (pinned ? 0 : device_tag);
  state().allocations[at + bytes] = {at, at + bytes, device};
  if (!pinned) state().device_bytes += bytes;
  return pointer(at);
}

bool release(void* address) {
  const Range range = allocation_at(number(address));
  if (range.begin != number(address)) return false;
  state().allocations.erase(range.end);
  if ((range.begin & device_tag) != 0) state().device_bytes -= range.end - range.begin;
  state().recent[0] = state().recent[1] = {};
  void* const memory = pointer(range.begin & ~device_tag);
  if (range.end - range.begin >= huge) return munmap(memory, range.end - range.begin) == 0;
  std::free(memory);
  return true;
}

std::size_t device_bytes() { return state().device_bytes; }

Memory memory_at(const void* address) {
  if (allocation_at(number(address)).end == 0) return Memory::unknown;
  return (number(address) & device_tag) != 0 ? Memory::device : Memory::pinned;
}

int device_at(const void* address) { return allocation_at(number(address)).device; }

void* on_host(const void* address, std::size_t bytes) {
  const std::uintptr_t at = number(address);
  if ((at & device_tag) != 0 && !allocation_at(at).holds(at, bytes)) return nullptr;
  return pointer(at & ~device_tag);
}

void* access(const void* address, std::size_t bytes, Access kind) {
  const std::uintptr_t at = number(address);
  if ((at & (bytes - 1)) != 0) return refuse("misaligned", bytes, kind);
  Range& recent = state().recent[kind == Access::write ? 1 : 0];
  if (!recent.holds(at, bytes) && ((at & device_tag) != 0 || !settings().host_memory)) {
    recent = allocation_at(at);
    if (!recent.holds(at, bytes)) return refuse("out-of-bounds", bytes, kind);
  }
  auto& cached = state().cached;
  const unsigned bits = ((1u << bytes) - 1) << at % 16;
  if (kind == Access::write && !cached.empty()) {
    // On a GPU the read may come after this write, or miss it.
    const auto found = cached.find(at / 16);
    if (found != cached.end() && (found->second & bits) != 0) {
      return refuse("after a cached read, a", bytes, kind);
    }
  }
  bool counts = true;
  if (kind == Access::cached_read) {
    unsigned& seen = cached[at / 16];
    counts = (seen & bits) != bits;
    seen |= bits;
  }
  if (counts) {
    (kind == Access::write ? traffic().written : traffic().read) +=
        static_cast<std::int64_t>(bytes);
    if (bytes == 16) traffic().in_packets += 16;
  }
  return pointer(at & ~device_tag);
}

void empty_cache() { state().cached = {}; }

}  // namespace samedice::simt
