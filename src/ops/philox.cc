#include "samedice/philox.h"

#include "cpu/philox.h"
#include "cuda/back_end.h"
#include "ops/check.h"

namespace samedice {

void philox(const View& out, const PhiloxOptions& options) {
  const ops::Check check("philox", false, options.cuda);
  check.output("out", out);
  check.dtype("out", out.dtype, {DType::u32, DType::i32, DType::f32});
  check.require(options.rounds == 7 || options.rounds == 10, "rounds is ", options.rounds,
                "; it must be 7 or 10");

  plan::Positions positions{0, row_major_strides(out.shape)};
  if (options.stride != 0) {
    check.require(out.rank() == 2 && out.shape[1] % 4 == 0, "out has shape ", out.shape,
                  "; stride mode needs [rows, columns], with columns a multiple of 4");
    check.require(options.stride % 4 == 0 && options.stride >= out.shape[1], "stride is ",
                  options.stride, "; it must be a multiple of 4, and at least the ", out.shape[1],
                  " columns");
    check.require(out.shape[0] < max_elements / options.stride, "stride is ", options.stride,
                  " with ", out.shape[0], " rows; their product must be below 2^60");
    positions.strides[0] = options.stride;
  }
  const auto join = [](std::uint32_t low, std::uint32_t high) {
    return std::uint64_t{high} << 32 | low;
  };
  const auto& counter = options.counter;
  const plan::Philox plan{join(options.key[0], options.key[1]),
                          {join(counter[0], counter[1]), join(counter[2], counter[3])},
                          options.rounds,
                          positions,
                          out};
  if (options.cuda) return cuda::philox(plan, *options.cuda);
  cpu::philox({plan.key, plan.first, plan.rounds}, positions, out, options.streaming);
}

}  // namespace samedice
