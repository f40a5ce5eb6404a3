#include "ops/positions.h"

#include <array>
#include <cstdlib>
#include <utility>

namespace samedice::ops {

void check_shard(const Check& check, const Shard& shard, const Dims& shape) {
  const Dims& whole = shard.global_shape;
  check.require(whole.size() == shape.size() && shard.origin.size() == shape.size(),
                "shard has global_shape ", whole, " and origin ", shard.origin,
                "; both must have the ", shape.size(), " dimensions of the shape ", shape);
  check.layout("shard's global_shape", broadcast(nullptr, DType::u8, whole));
  for (int axis = 0; axis < shape.size(); ++axis) {
    check.require(shard.origin[axis] >= 0 && shard.origin[axis] <= whole[axis] - shape[axis],
                  "shard has origin ", shard.origin, "; a block of shape ", shape,
                  " must lie inside global_shape ", whole);
  }
}

void check_offset(const Check& check, const Profile& profile, std::uint64_t offset) {
  if (profile.family() == Profile::Family::portable || offset % 4 == 0) return;
  check.fail(Error::Kind::value, "offset is ", offset, "; profile ", profile.name(),
             " needs a multiple of 4");
}

plan::Positions block_positions(const Dims& whole, const Dims& origin) {
  plan::Positions positions = plan::broadcast_positions(whole);
  for (int axis = 0; axis < origin.size(); ++axis) {
    positions.first += origin[axis] * positions.strides[axis];
  }
  return positions;
}

plan::Positions memory_order_positions(const Layout& layout) {
  // Fastest axis first. An insertion sort, in which a broadcast axis, having no place in memory,
  // is stepped over and never moves.
  std::array<int, max_rank> order{};
  int count = 0;
  for (int axis = layout.rank() - 1; axis >= 0; --axis) {
    if (layout.shape[axis] <= 1) continue;
    int at = count++;
    order[at] = axis;
    const std::int64_t stride = std::abs(layout.strides[axis]);
    for (int k = at - 1; k >= 0 && stride != 0; --k) {
      const std::int64_t other = std::abs(layout.strides[order[k]]);
      if (other == 0) continue;
      if (other <= stride) break;
      std::swap(order[k], order[at]);
      at = k;
    }
  }
  plan::Positions positions = plan::broadcast_positions(layout.shape);
  std::int64_t inner = 1;
  for (int k = 0; k < count; inner *= layout.shape[order[k++]]) positions.strides[order[k]] = inner;
  return positions;
}

bool is_dense(const Layout& layout) {
  const Dims dense = memory_order_positions(layout).strides;
  for (int axis = 0; axis < layout.rank(); ++axis) {
    if (layout.shape[axis] > 1 && layout.strides[axis] != dense[axis]) return false;
  }
  return true;
}

}  // namespace samedice::ops
