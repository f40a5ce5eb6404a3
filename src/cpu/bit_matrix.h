// Permutes strings of bits. All buffers have slack.
#pragma once

#include <cstdint>

namespace samedice::cpu {

// Transposes a matrix whose rows follow each other with no gap. Returns how many bits apart the
// result's rows are: fewer than 64 more than their length.
std::int64_t transpose_bits(const std::uint8_t* from, std::int64_t rows, std::int64_t columns,
                            std::uint8_t* to);

// Between bits and bytes of 0 or 1.
void unpack_bits(const std::uint8_t* bits, std::int64_t count, std::uint8_t* bytes);
void pack_bits(const std::uint8_t* bytes, std::int64_t count, std::uint8_t* bits);

}  // namespace samedice::cpu
