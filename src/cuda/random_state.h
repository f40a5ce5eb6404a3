#pragma once

#include <cstdint>

#include "samedice/cuda.h"

namespace samedice::cuda {

// Adds to one number in device memory.
void add_to_offset(std::uint64_t* offset, std::uint64_t increment, const Cuda& where);

}  // namespace samedice::cuda
