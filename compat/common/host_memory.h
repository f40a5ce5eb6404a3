// Ordinary memory in the role of a device's.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <cstdlib>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace samedice::compat::host_memory {

inline std::size_t page_bytes() { return static_cast<std::size_t>(sysconf(_SC_PAGESIZE)); }

inline std::size_t total_bytes() {
  return static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES)) * page_bytes();
}

// Aligned to 512 bytes or more. Null when memory has run out.
inline void* allocate(std::size_t bytes) {
  constexpr std::size_t huge_page = std::size_t{2} << 20;
  const bool huge = bytes >= 2 * huge_page;
  void* memory = nullptr;
  if (posix_memalign(&memory, huge ? huge_page : 512, bytes) != 0) return nullptr;
#ifdef MADV_HUGEPAGE
  if (huge) madvise(memory, bytes, MADV_HUGEPAGE);
#endif
  return memory;
}

// Keeps the addresses, but gives the pages of a large range back to the system.
inline void retire(char* first, std::size_t bytes) {
  const std::size_t page = page_bytes();
  if (bytes >= 16 * page) {
    const std::size_t skip = -reinterpret_cast<std::uintptr_t>(first) % page;
    madvise(first + skip, (bytes - skip) / page * page, MADV_DONTNEED);
  }
#ifdef __SANITIZE_ADDRESS__
  ASAN_POISON_MEMORY_REGION(first, bytes);
#endif
}

}  // namespace samedice::compat::host_memory
