// Device memory. Its addresses are not valid on the host, so whatever goes round access() crashes:
// host code that reads a tensor, or a kernel's load that would not be counted.
#pragma once

#include <cstddef>
#include <cstdint>

#include "samedice/export.h"

namespace samedice::simt {

inline constexpr int poison = 0xFF;

// Poisoned. Pinned memory has an ordinary address, which kernels may use too.
void* allocate(std::size_t bytes, bool pinned, int device);
bool release(void* address);
std::size_t device_bytes();

enum class Memory { unknown, device, pinned };
Memory memory_at(const void* address);
int device_at(const void* address);

// Where the host finds these bytes. Null if they run out of their device allocation.
void* on_host(const void* address, std::size_t bytes);

// A kernel's access, checked and counted. A faulty one gets scratch memory.
enum class Access : std::uint8_t { read, cached_read, write };
SAMEDICE_API void* access(const void* address, std::size_t bytes, Access kind);
void empty_cache();

}  // namespace samedice::simt
