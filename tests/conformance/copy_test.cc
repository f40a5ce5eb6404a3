#include "conformance/back_end.h"
#include "support/expect.h"
#include "support/tensor.h"

namespace samedice::test {
namespace {

SAMEDICE_CONFORMANCE_SUITE(Copy);

TEST_P(Copy, MovesEveryElementBetweenAnyLayouts) {
  Rng rng(1);
  for (int trial = 0; trial < 100; ++trial) {
    Dims shape;
    for (std::int64_t rank = pick(rng, 0, 4); rank > 0; --rank) shape.push_back(pick(rng, 0, 9));
    const auto dtype = static_cast<DType>(pick(rng, 0, static_cast<int>(DType::u32)));
    Tensor input = Tensor::any_layout(dtype, shape, rng);
    Tensor out = Tensor::any_layout(dtype, shape, rng);
    input.fill([&](auto) { return static_cast<double>(pick(rng, 0, 200)); });
    View from = input.view(), to = out.view();
    std::optional<Cuda> cuda;
    Staging(from, to).run(cuda, [&] { cuda ? copy(from, to, *cuda) : copy(from, to); });
    ASSERT_TRUE(identical(out.values(), input.values())) << "trial " << trial;
    ASSERT_TRUE(out.gaps_untouched());
  }
}

}  // namespace
}  // namespace samedice::test
