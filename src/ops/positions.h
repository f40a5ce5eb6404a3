// Where a tensor's elements stand in a random stream.
#pragma once

#include <cstdint>
#include <optional>

#include "ops/check.h"
#include "plan/positions.h"
#include "samedice/profile.h"

namespace samedice::ops {

// Checks that a block of this shape lies inside the shard's whole tensor.
void check_shard(const Check& check, const Shard& shard, const Dims& shape);
// Checks the offset against what the profile's generator can hold.
void check_offset(const Check& check, const Profile& profile, std::uint64_t offset);

// Row-major positions of the block at `origin` in `whole`, broadcast along its axes of size 1.
plan::Positions block_positions(const Dims& whole, const Dims& origin);

// Positions in order of increasing stride, as PyTorch's CUDA kernels count.
plan::Positions memory_order_positions(const Layout& layout);
// Whether the layout is a permutation of a contiguous one.
bool is_dense(const Layout& layout);

}  // namespace samedice::ops
