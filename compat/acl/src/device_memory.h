#pragma once

#include <cstddef>
#include <cstdint>

#include "common/allocations.h"
#include "common/immortal.h"
#include "status.h"

namespace samedice::acl {

inline compat::Allocations& allocations() { return compat::immortal<compat::Allocations>(); }

// Throws if `bytes` bytes at `address + offset` are at a null or freed address, or leave the
// allocation that holds `address`.
void check_range(const char* name, const void* address, std::size_t bytes, Codes codes,
                 std::int64_t offset = 0);

// For what the device works on. The CPU takes any memory, and a GPU only this runtime's.
void check_reachable(const char* name, const void* address, Codes codes);

}  // namespace samedice::acl
