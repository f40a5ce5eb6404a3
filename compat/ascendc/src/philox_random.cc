#include <algorithm>
#include <string>

#include "buffer.h"
#include "fault.h"
#include "samedice_ascendc/detail.h"

namespace samedice::ascendc::detail {
namespace {

void fill(const Local& dst, const Draw& draw, std::uint64_t count, const Dims& shape,
          std::int64_t stride) {
  const std::uint64_t offset = operand_offset("the LocalTensor dstLocal", dst, count);
  if (count == 0) return;
  PhiloxOptions options{.rounds = draw.rounds, .stride = stride};
  std::copy_n(draw.key, options.key.size(), options.key.begin());
  std::copy_n(draw.counter, options.counter.size(), options.counter.begin());
  dst.buffer->fill({offset, Layout(draw.as_float ? DType::f32 : DType::u32, shape), options});
}

void require_multiple_of_4(const char* name, std::uint32_t value) {
  if (value % 4 == 0) return;
  throw Fault(std::string(name) + " is " + std::to_string(value) + "; it must be a multiple of 4");
}

}  // namespace

void philox_random(const Local& dst, const Draw& draw, int64_t count) noexcept {
  guarded("PhiloxRandom", [&] {
    if (count < 0 || count > UINT16_MAX) {
      throw Fault("count is " + std::to_string(count) +
                  "; it must be from 0 to 65535, to fit a uint16_t");
    }
    fill(dst, draw, count, {count}, 0);
  });
}

void philox_random(const Local& dst, const Draw& draw, uint32_t stride, uint32_t row,
                   uint32_t column) noexcept {
  guarded("PhiloxRandom", [&] {
    // Checked now, though samedice::philox does it too, because the fill may run much later.
    if (row == 0 || column == 0) {
      throw Fault("row is " + std::to_string(row) + " and column is " + std::to_string(column) +
                  "; row * column must be greater than 0");
    }
    require_multiple_of_4("column", column);
    require_multiple_of_4("stride", stride);
    if (stride < column) {
      throw Fault("stride is " + std::to_string(stride) + "; it must be at least column, " +
                  std::to_string(column));
    }
    fill(dst, draw, std::uint64_t{row} * column, {row, column}, stride);
  });
}

}  // namespace samedice::ascendc::detail
