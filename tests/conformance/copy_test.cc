#include <cmath>
#include <vector>

#include "conformance/on_softmax.h"
#include "support/expect.h"
#include "support/loss_case.h"

namespace samedice::test {
namespace {

SAMEDICE_CONFORMANCE_SUITE(Copy);

void copy_on(ConstView from, View to) {
  std::optional<Cuda> cuda;
  Staging(from, to).run(cuda, [&] { cuda ? copy(from, to, *cuda) : copy(from, to); });
}

TEST_P(Copy, MovesEveryElementBetweenAnyLayouts) {
  Rng rng(1);
  for (int trial = 0; trial < 100; ++trial) {
    Dims shape;
    for (std::int64_t rank = pick(rng, 0, 4); rank > 0; --rank) shape.push_back(pick(rng, 0, 9));
    const auto dtype = static_cast<DType>(pick(rng, 0, static_cast<int>(DType::u32)));
    Tensor input = Tensor::any_layout(dtype, shape, rng);
    Tensor out = Tensor::any_layout(dtype, shape, rng);
    input.fill([&](auto) { return static_cast<double>(pick(rng, 0, 200)); });
    copy_on(input.view(), out.view());
    ASSERT_TRUE(identical(out.values(), input.values())) << "trial " << trial;
    ASSERT_TRUE(out.gaps_untouched());
  }
}

double any_value(DType dtype, Rng& rng) {
  if (dtype == DType::u8) return static_cast<double>(pick(rng, 0, 255));
  if (dtype == DType::u32) return static_cast<double>(pick(rng, 0, UINT32_MAX));
  if (!is_floating(dtype))
    return static_cast<double>(pick(rng, INT32_MIN, INT32_MAX) >> pick(rng, 0, 30));
  if (pick(rng, 0, 9) == 0) return pick_of<double>(rng, {NAN, HUGE_VAL, -HUGE_VAL, -0.0});
  return std::ldexp(pick_real(rng, -1, 1), static_cast<int>(pick(rng, -26, 18)));
}

TEST_P(Copy, ConvertsOrRefusesEveryPairOfTypes) {
  using enum DType;
  const std::vector<std::pair<DType, DType>> widenings{
      {u8, i32}, {u8, u32}, {u8, i64}, {i32, i64}, {u32, i64}};
  Rng rng(2);
  for (const DType from : {f32, f16, bf16, f64, u8, i32, i64, u32}) {
    for (const DType to : {f32, f16, bf16, f64, u8, i32, i64, u32}) {
      SCOPED_TRACE(std::string(name_of(from)) + " to " + std::string(name_of(to)));
      for (const auto make : {Tensor::any_dense, Tensor::any_layout}) {
        const Dims shape{pick(rng, 1, 3), pick(rng, 50, 150)};
        Tensor input = make(from, shape, rng), out = make(to, shape, rng);
        input.fill([&](auto) { return any_value(from, rng); });
        const auto run = [&] { copy_on(input.view(), out.view()); };
        if (!is_floating(to) && from != to &&
            std::count(widenings.begin(), widenings.end(), std::pair(from, to)) == 0) {
          EXPECT_TRUE(refuses(run, Error::Kind::type,
                              {"out has type", name_of(to).data(), name_of(from).data()}));
          EXPECT_TRUE(out.untouched());
          continue;
        }
        run();
        std::vector<double> want = input.values();
        for (double& value : want) value = is_floating(to) ? rounded(value, to) : value;
        EXPECT_TRUE(identical(out.values(), want));
        EXPECT_TRUE(out.gaps_untouched());
      }
    }
  }
}

TEST_P(Copy, RoundsALargeIntegerOnce) {
  // A double would lose the 1, and leave a tie that rounds the other way.
  constexpr std::int64_t tie = (std::int64_t{1} << 60) + (std::int64_t{1} << 52);
  const std::int64_t values[] = {tie, tie + 1, -tie, -tie - 1, INT64_MIN, INT64_MAX};
  Tensor out(DType::bf16, {6});
  copy_on(values, out.view());
  EXPECT_TRUE(identical(out.values(), {0x1p60, 0x1.02p60, -0x1p60, -0x1.02p60, -0x1p63, 0x1p63}));
}

TEST_P(Copy, ConvertsInPlaceBetweenTypesOfOneSize) {
  Tensor tensor(DType::f16, {100});
  tensor.fill([](std::int64_t i) { return static_cast<double>(i); });
  const View brain(tensor.view().data, Layout(DType::bf16, {100}));
  copy_on(tensor.view(), brain);
  for (int i = 0; i < 100; ++i)
    ASSERT_EQ(static_cast<float>(static_cast<BFloat16*>(brain.data)[i]), i);
}

SAMEDICE_CONFORMANCE_SUITE(WidenedLogits);

TEST_P(WidenedLogits, GiveWhatF32LogitsOfTheSameValuesDo) {
  Rng rng(3);
  for (int trial = 0; trial < 40;) {
    LossCase c(rng, false, coin(rng) ? 0 : 600);
    if (size_of(c.dtype) != 2) continue;
    ++trial;
    SCOPED_TRACE(c.describe());
    const std::vector<double> logits = c.logits->values();
    const ConstView target = c.target->view();
    const TokenStatsOptions stats{.ignore_index = c.options().ignore_index,
                                  .class_axis = c.class_axis};
    const Tensor upstream =
        Tensor(DType::f32, c.row_shape).fill([](auto) { return 0.5; }).contiguous();
    const std::function<void(ConstView, View, View)> calls[] = {
        [&](auto x, View out, View) { on::cross_entropy(x, target, {.grad = out}, c.options()); },
        [&](auto x, View out, View) {
          on::cross_entropy(x, target, {.log_probs = out}, c.options());
        },
        [&](auto x, View out, View second) {
          on::cross_entropy(x, target, {.log_probs = second, .grad = out}, c.options());
        },
        [&](auto x, View out, View) {
          on::cross_entropy_backward(x, target, {}, out, c.options());
        },
        [&](auto x, View out, View) {
          on::token_stats_backward(x, target, {.entropy = upstream.view()}, out, stats);
        }};
    for (const auto& call : calls) {
      const Tensor wide = Tensor::of(DType::f32, c.shape, logits);
      Tensor got = Tensor::any_layout(DType::f32, c.shape, rng), want(DType::f32, c.shape);
      Tensor second_got(DType::f32, c.shape), second_want(DType::f32, c.shape);
      call(c.logits->view(), got.view(), second_got.view());
      call(wide.view(), want.view(), second_want.view());
      ASSERT_TRUE(identical(got.values(), want.values()));
      ASSERT_TRUE(identical(second_got.values(), second_want.values()));
      ASSERT_TRUE(got.gaps_untouched());
      ASSERT_TRUE(identical(c.logits->values(), logits));
    }
  }
}

TEST_P(WidenedLogits, AreNotWrittenByACallThatIsRefused) {
  const Tensor logits = Tensor::of(DType::bf16, {1, 2}, {1, 2});
  Tensor grad(DType::f32, {1, 2}), narrow(DType::bf16, {1, 2}), wide(DType::f64, {1, 2});
  const auto into = [&](std::int64_t target, const CrossEntropyOutputs& outputs) {
    return [&logits, target, outputs] {
      on::cross_entropy(logits.view(), {&target, {1}}, outputs);
    };
  };
  EXPECT_TRUE(refuses(into(0, {.log_probs = narrow.view(), .grad = grad.view()}), Error::Kind::type,
                      {"grad has type float32", "bfloat16"}));
  EXPECT_TRUE(refuses(into(0, {.grad = wide.view()}), Error::Kind::type,
                      {"grad has type float64", "bfloat16", "float32"}));
  if (!on_gpu()) {
    EXPECT_TRUE(refuses(into(2, {.grad = grad.view()}), Error::Kind::index, {"target is 2"}));
  }
  EXPECT_TRUE(grad.untouched());
}

}  // namespace
}  // namespace samedice::test
