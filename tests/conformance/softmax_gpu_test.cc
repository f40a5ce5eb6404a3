// What the loss and token statistics promise on a GPU alone.
#include <cmath>

#include "conformance/device_memory.h"
#include "conformance/on_softmax.h"
#include "support/expect.h"
#include "support/tensor.h"

namespace samedice::test {
namespace {

SAMEDICE_CONFORMANCE_SUITE(SoftmaxOnGpu);

using Values = std::vector<double>;
constexpr double nan = NAN;

TEST_P(SoftmaxOnGpu, ABadTargetGivesNanAndIsCounted) {
  for (const std::int64_t classes : {3, 1000, 20000}) {
    const Tensor logits = Tensor::of(DType::f32, {4, classes}, Values(4 * classes));
    const Tensor target = Tensor::of(DType::i64, {4}, {static_cast<double>(classes), 1, -100, -1});
    const auto firsts = [&](const Tensor& grad) {
      return Values{grad.at(0), grad.at(classes), grad.at(2 * classes), grad.at(4 * classes - 1)};
    };
    const Values gradient{nan, 1 / static_cast<double>(classes), 0, nan};
    std::int64_t bad = 0;
    const Cuda counting{.bad_targets = &bad};

    Tensor grad(DType::f32, {4, classes});
    EXPECT_TRUE(std::isnan(
        on::loss_of(logits.view(), target.view(), {.grad = grad.view()}, {.cuda = counting})));
    EXPECT_TRUE(close(firsts(grad), gradient, 1e-6, 0));
    EXPECT_EQ(bad, 2);

    bad = 0;
    Tensor entropy(DType::f32, {4}), argmax(DType::i64, {4});
    on::token_stats(logits.view(), target.view(),
                    {.entropy = entropy.view(), .argmax = argmax.view()}, {.cuda = counting});
    EXPECT_TRUE(close(entropy.values(), {nan, std::log(classes), 0, nan}, 1e-6, 0));
    EXPECT_TRUE(identical(argmax.values(), {-1, 0, -1, -1}));
    EXPECT_EQ(bad, 2);
    const Tensor ones = Tensor::of(DType::f32, {4}, {1, 1, 1, 1});
    on::token_stats_backward(logits.view(), target.view(), {.lse = ones.view()}, grad.view());
    EXPECT_TRUE(close(firsts(grad), gradient, 1e-6, 0));
  }
}

TEST_P(SoftmaxOnGpu, TotalsInDeviceMemoryDivideTheMean) {
  const TargetTotals totals{4, 8};
  Tensor logits = Tensor::of(DType::f32, {1, 2}, {0, 0});
  const double lse = std::log(2);
  EXPECT_NEAR(on::loss_of(logits.view(), Tensor::of(DType::i32, {1}, {0}).view(),
                          {.grad = logits.view()}, {.z_loss = 1, .device_totals = &totals}),
              lse / 4 + lse * lse / 8, 1e-7);
  EXPECT_TRUE(close(logits.values(), {-0.125 + lse / 8, 0.125 + lse / 8}, 1e-6, 0));
}

TEST_P(SoftmaxOnGpu, AGraphSeesNewTargetsAtEachLaunch) {
  const std::int64_t bytes = cuda_workspace_bytes(2, 3);
  const DeviceMemory workspace = device_memory(bytes), logits = device_memory(24),
                     target = device_memory(8), loss = device_memory(4);
  const float x[] = {0, 0, 0, 0, 0, std::log(2.0f)};
  must(cudaMemcpy(logits.get(), x, sizeof x, cudaMemcpyHostToDevice));
  const Captured graph([&](cudaStream_t stream) {
    const CrossEntropyResult returned = cross_entropy(
        ConstView(logits.get(), {DType::f32, {2, 3}}), ConstView(target.get(), {DType::i32, {2}}),
        {.loss = View(loss.get(), {DType::f32, {}})},
        {.cuda = Cuda{.stream = stream,
                      .workspace = {workspace.get(), static_cast<std::size_t>(bytes)}}});
    EXPECT_TRUE(std::isnan(returned.loss) && returned.bad_targets == -1);
  });
  const auto loss_for = [&](std::array<std::int32_t, 2> labels) {
    must(cudaMemcpy(target.get(), labels.data(), sizeof labels, cudaMemcpyHostToDevice));
    graph.launch();
    float value = 0;
    must(cudaMemcpy(&value, loss.get(), sizeof value, cudaMemcpyDeviceToHost));
    return value;
  };
  EXPECT_NEAR(loss_for({0, 2}), (std::log(3) + std::log(2)) / 2, 1e-6);
  EXPECT_NEAR(loss_for({-100, 0}), std::log(4), 1e-6);
}

TEST_P(SoftmaxOnGpu, RowsMoreThanTwoBillionElementsApart) {
  constexpr std::int64_t stride = (std::int64_t{1} << 31) + 8, classes = 100;
  const DeviceMemory far = device_memory(2 * (stride + classes));
  const View rows(far.get(), {DType::bf16, {2, classes}, {stride, 1}});
  Tensor dense(DType::bf16, {2, classes});
  dense.fill([](std::int64_t i) { return static_cast<double>(i % 7); });
  Tensor want = dense;
  const Tensor labels = Tensor::of(DType::i32, {2}, {0, 2});
  on::cross_entropy(want.view(), labels.view(), {.grad = want.view()});

  View near = dense.view();
  ConstView target = labels.view();
  CrossEntropyOptions options;
  const auto call = [&] {
    copy(near, rows, *options.cuda);
    cross_entropy(rows, target, {.grad = rows}, options);
    copy(rows, near, *options.cuda);
  };
  Staging(near, target).run(options.cuda, call, cuda_workspace_bytes(2, classes));
  EXPECT_TRUE(identical(dense.values(), want.values()));
}

TEST_P(SoftmaxOnGpu, BadWorkspacesAndDevicesAreRefused) {
  const auto bytes = static_cast<std::size_t>(cuda_workspace_bytes(2, 3));
  const DeviceMemory memory = device_memory(static_cast<std::int64_t>(bytes) + 64);
  std::byte* const first = memory.get();
  const ConstView logits(first, {DType::f32, {2, 3}}), target(first + 32, {DType::i32, {2}});
  const auto with = [&](const Cuda& cuda) {
    return [&, cuda] { cross_entropy(logits, target, {}, {.cuda = cuda}); };
  };
  const auto value = Error::Kind::value;
  EXPECT_TRUE(refuses(with({}), value, {"cuda.workspace has 0 bytes", "cuda_workspace_bytes"}));
  EXPECT_TRUE(refuses(with({.workspace = {first + 56, bytes}}), value, {"aligned to 16"}));
  EXPECT_TRUE(
      refuses(with({.workspace = {first + 32, bytes}}), value, {"cuda.workspace overlaps target"}));
  EXPECT_TRUE(refuses(with({.device = 1000}), value, {"cuda.device is 1000"}));
  EXPECT_TRUE(refuses([&] { cross_entropy_totals(target, 3, {.cuda = Cuda{}}); }, value,
                      {"pass an address"}));
  EXPECT_TRUE(refuses([] { cuda_workspace_bytes(-1, 3); }, value, {"rows is -1"}));
}

}  // namespace
}  // namespace samedice::test
