// The loss kernels' memory traffic and barriers, and their paths on other models of GPU.
#include <cmath>

#include "conformance/on_softmax.h"
#include "simt/harness.h"
#include "support/expect.h"
#include "support/reference_loss.h"
#include "support/tensor.h"

namespace samedice::test {
namespace {

struct Problem {
  Problem(DType dtype, std::int64_t rows, std::int64_t classes)
      : logits(dtype, {rows, classes}), grad(logits), target(DType::i64, {rows}) {
    Rng rng(classes);
    reference.rows = rows;
    reference.classes = classes;
    reference.logits = logits.fill([&](auto) { return pick_real(rng, -9, 9); }).values();
    reference.targets =
        target.fill([&](auto) { return static_cast<double>(pick(rng, 0, classes - 1)); }).values();
  }

  testing::AssertionResult is_solved() {
    const double loss =
        on::loss_of(logits.view(), target.view(), {.grad = grad.view()}, reference.options);
    const LossAnswer want = reference_loss(reference);
    const testing::AssertionResult gradient = close(
        grad.values(), want.grad, epsilon(grad.layout().dtype) / 2 + 1e-6, 1e-6 * want.grad_scale);
    return gradient ? close({loss}, want.loss, 1e-6, 0) : gradient;
  }

  double logit_bytes() const {
    return static_cast<double>(logits.size() * size_of(logits.layout().dtype));
  }
  double target_bytes() const { return static_cast<double>(8 * target.size()); }

  Tensor logits, grad, target;
  LossProblem reference{};
};

double moved() { return static_cast<double>(simt::traffic().moved()); }

TEST(SoftmaxTraffic, RowsThatFitOnChipAreReadOnce) {
  simt::settings() = {};
  for (const DType dtype : {DType::f32, DType::bf16}) {
    for (const std::int64_t classes : {2, 10, 100, 1000, 4099, 32000, 50257, 256000}) {
      SCOPED_TRACE(testing::Message() << name_of(dtype) << " " << classes);
      Problem p(dtype, std::clamp<std::int64_t>(100000 / classes, 2, 4096), classes);
      p.reference.options.label_smoothing = 0.1;
      simt::traffic() = {};
      EXPECT_TRUE(p.is_solved());
      // A mean's gradient cannot start before every target has been seen once.
      EXPECT_LE(moved(), 1.02 * 2 * (p.logit_bytes() + p.target_bytes()));
      EXPECT_GE(simt::traffic().in_packets, 0.98 * 2 * p.logit_bytes());

      simt::traffic() = {};
      on::loss_of(p.logits.view(), p.target.view());
      EXPECT_LE(moved(), 1.02 * (p.logit_bytes() + p.target_bytes()));
    }
  }
}

TEST(SoftmaxTraffic, EveryOptionAtOnceReadsNothingTwice) {
  simt::settings() = {};
  Problem p(DType::bf16, 16, 5000);
  Tensor log_probs = p.grad, probabilities(DType::f32, {16, 5000}), weight(DType::f32, {5000});
  probabilities.fill([](auto) { return 2e-4; });
  weight.fill([](auto) { return 0.5; });
  simt::traffic() = {};
  on::loss_of(p.logits.view(), probabilities.view(),
              {.log_probs = log_probs.view(), .grad = p.grad.view()},
              {.weight = weight.view(), .label_smoothing = 0.1, .z_loss = 0.1, .softcap = 30});
  EXPECT_LE(moved(), 1.02 * (5 * p.logit_bytes() + 4 * 5000));
}

TEST(SoftmaxTraffic, AnIgnoredLongRowIsNotRead) {
  simt::settings() = {};
  Problem p(DType::f32, 8, 4000);
  p.target.fill([](std::int64_t n) { return n % 2 == 0 ? -100 : 0; });
  simt::traffic() = {};
  on::loss_of(p.logits.view(), p.target.view());
  EXPECT_LE(moved(), 1.02 * p.logit_bytes() / 2);
}

TEST(SoftmaxDevices, OneLongRowIsSplitAcrossBlocks) {
  for (const bool clusters : {true, false}) {
    simt::settings() = {.clusters = clusters};
    simt::traffic() = {};
    EXPECT_TRUE(Problem(DType::bf16, 1, 128256).is_solved());
    EXPECT_GE(simt::traffic().most_blocks, 8);
  }
}

TEST(SoftmaxDevices, GpusWithoutClustersOrWithLessSharedMemory) {
  for (const bool reversed : {false, true}) {
    for (const int kilobytes : {163, 99, 64}) {
      simt::settings() = {
          .reversed = reversed, .shared_bytes = kilobytes * 1024, .clusters = kilobytes == 99};
      for (const std::int64_t classes : {15000, 32000, 300001}) {
        EXPECT_TRUE(Problem(DType::f32, classes < 50000 ? 3 : 1, classes).is_solved())
            << kilobytes << " " << classes;
      }
    }
  }
}

TEST(SoftmaxHarness, EachBarrierOfTheShippedKernelIsMissedWhenRemoved) {
  for (int barrier = 0; barrier < 5; ++barrier) {
    int failures = 0;
    for (const bool reversed : {false, true}) {
      simt::settings() = {.reversed = reversed, .removed_barrier = barrier};
      // Per-row losses need no other kernel, whose barriers would be removed too.
      Problem p(DType::f32, 2, 5000);
      p.reference.options.reduction = Reduction::none;
      // This overflows if the maximum misses it. Transposed, one warp loads it and another reads
      // it.
      p.reference.logits[130] = 200;
      p.logits = Tensor({DType::f32, {2, 5000}, {1, 2}});
      p.logits.fill([&](std::int64_t i) { return p.reference.logits[i]; });
      try {
        on::cross_entropy(p.logits.view(), p.target.view(), {.grad = p.grad.view()},
                          p.reference.options);
        failures += close(p.grad.values(), reference_loss(p.reference).grad, 1e-6, 1e-6) ? 0 : 1;
      } catch (const std::exception&) {
        ++failures;
      }
    }
    EXPECT_GE(failures, 1) << "barrier " << barrier;
  }
}

TEST(SoftmaxHarness, HostMemoryIsRefusedBeforeAnyLaunch) {
  simt::settings() = {};
  const Problem p(DType::f32, 2, 3);
  EXPECT_TRUE(
      refuses([&] { cross_entropy(p.logits.view(), p.target.view(), {}, {.cuda = Cuda{}}); },
              Error::Kind::value, {"logits is in host memory"}));
}

}  // namespace
}  // namespace samedice::test
