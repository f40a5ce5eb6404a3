// Dropout one element at a time, from the profiles' definitions. Shares no code with the library.
#pragma once

#include <cstdint>
#include <vector>

#include "samedice/dropout.h"

namespace samedice::test {

std::uint32_t reference_portable_draw(std::uint64_t position, const DropoutOptions& options);

// Whether each element stays, in row-major order. Shared axes are not handled.
std::vector<bool> reference_keeps(const Layout& input, const DropoutOptions& options);

std::vector<std::uint8_t> packed(const std::vector<bool>& keeps);

// What becomes of the values, stored as `from`, when they are written as `to`.
std::vector<double> reference_apply(const std::vector<double>& values,
                                    const std::vector<bool>& keeps, DType from, DType to,
                                    const DropoutOptions& options, bool backward);

}  // namespace samedice::test
