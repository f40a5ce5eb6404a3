// The loss kernels' memory traffic and barriers, and their paths on other models of GPU.
#include <cmath>
#include <cstdlib>

#include "conformance/on_softmax.h"
#include "simt/harness.h"
#include "support/expect.h"
#include "support/reference_loss.h"
#include "support/tensor.h"

namespace samedice::test {
namespace {

// The library follows this variable only if it is set before the first call.
void tune(const char* text) { setenv("SAMEDICE_CUDA_TUNING", text, 1); }
const bool is_tunable = (tune(""), true);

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
    const testing::AssertionResult gradient = has_gradient(want);
    return gradient ? close({loss}, want.loss, 1e-6, 0) : gradient;
  }

  testing::AssertionResult has_gradient(const LossAnswer& want) const {
    return close(grad.values(), want.grad, epsilon(grad.layout().dtype) / 2 + 1e-6,
                 1e-6 * want.grad_scale);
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

TEST(SoftmaxTraffic, BackwardFromSummariesReducesNothing) {
  simt::settings() = {};
  for (const std::int64_t classes : {300, 50257}) {
    Problem p(DType::bf16, 60000 / classes, classes);
    const CrossEntropyOptions& options = p.reference.options = {.reduction = Reduction::sum};
    std::vector<RowSummary> summaries(p.reference.rows);
    simt::traffic() = {};
    on::loss_of(p.logits.view(), p.target.view(), {.summaries = summaries}, options);
    EXPECT_GT(simt::traffic().exchanges, 0);
    simt::traffic() = {};
    on::cross_entropy_backward(p.logits.view(), p.target.view(), {}, p.grad.view(), options,
                               summaries);
    EXPECT_TRUE(p.has_gradient(reference_loss(p.reference)));
    EXPECT_EQ(simt::traffic().exchanges, 0);
    EXPECT_EQ(simt::traffic().launches, 1);
    EXPECT_EQ(simt::traffic().largest_cluster, 1);
    EXPECT_LE(moved(), 2 * p.logit_bytes() + 16 * p.target_bytes() + 0.01 * p.logit_bytes());
  }
}

// The PTX test sees to the registers. Ignored rows take the same launch, and are quick.
TEST(SoftmaxDevices, TwoBlocksShareAProcessorAtEveryLength) {
  for (const auto& [kilobytes, clusters] : {std::pair(227, true), {163, false}, {99, false}}) {
    simt::settings() = {.shared_bytes = kilobytes * 1024, .clusters = clusters};
    for (const DType dtype : {DType::bf16, DType::f32, DType::f64}) {
      for (const std::int64_t classes : {20000, 40000, 56000, 112000, 152064, 224000, 262144}) {
        SCOPED_TRACE(testing::Message() << kilobytes << " " << name_of(dtype) << " " << classes);
        Tensor row(dtype, {classes});
        simt::traffic() = {};
        on::cross_entropy(row.view(), Tensor::of(DType::i64, {}, {-100}).view(),
                          {.grad = row.view()}, {.reduction = Reduction::sum});
        // The driver keeps a KiB for each block, and the limit for one block leaves that out.
        EXPECT_LE(2 * (simt::traffic().most_shared_bytes + 1024), (kilobytes + 1) * 1024);
        if (clusters && dtype != DType::f64) {
          EXPECT_EQ(simt::traffic().launches, 1);
        }
      }
    }
  }
}

TEST(SoftmaxDevices, AClusterThatHasNoRoomMeetsInMemoryToTheSameBits) {
  Problem p(DType::f32, 1, 152064);
  p.reference.options.label_smoothing = 0.1;
  std::vector<double> results[2];
  for (const int largest : {16, 8}) {
    simt::settings() = {.largest_cluster = largest};
    simt::traffic() = {};
    EXPECT_TRUE(p.is_solved());
    EXPECT_EQ(simt::traffic().largest_cluster, largest == 16 ? 16 : 1);
    results[largest / 16] = p.grad.values();
  }
  EXPECT_TRUE(identical(results[0], results[1]));
}

TEST(SoftmaxDevices, TunedShapesAreUsedAndRight) {
  simt::settings() = {};
  const std::pair<const char*, int> shapes[] = {{"threads=32", 8},
                                                {"threads=512,tile_kib=64", 4},
                                                {"tile_kib=16,cluster=16", 10},
                                                {"cluster=1", 1}};
  for (const auto& [text, cluster] : shapes) {
    SCOPED_TRACE(text);
    tune(text);
    EXPECT_TRUE(Problem(DType::bf16, 300, 10).is_solved());
    EXPECT_TRUE(Problem(DType::bf16, 9, 1000).is_solved());
    simt::traffic() = {};
    EXPECT_TRUE(Problem(DType::f32, 1, 40001).is_solved());
    EXPECT_EQ(simt::traffic().largest_cluster, cluster);
  }
  tune("threads=48");
  EXPECT_TRUE(refuses([] { Problem(DType::f32, 1, 2).is_solved(); }, Error::Kind::value,
                      {"SAMEDICE_CUDA_TUNING has 'threads=48'"}));
  tune("");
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

TEST(SoftmaxHarness, TheBarrierBeforeTheTalliesIsMissedWhenRemoved) {
  simt::settings() = {.removed_barrier = 5};
  EXPECT_FALSE(Problem(DType::f32, 100, 10).is_solved());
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
