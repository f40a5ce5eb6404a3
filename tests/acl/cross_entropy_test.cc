#include <array>
#include <cmath>
#include <string>

#include "acl/support.h"
#include "support/expect.h"
#include "support/reference_loss.h"

namespace samedice::test {
namespace {

struct Arguments {
  aclTensor* input = nullptr;
  aclTensor* target = nullptr;
  aclTensor* weight = nullptr;
  const char* reduction = "mean";
  std::int64_t ignore_index = -100;
  double smoothing = 0;
  double z_scale = 0;
  bool return_z = false;
  aclTensor* loss = nullptr;
  aclTensor* log_prob = nullptr;
  aclTensor* z_loss = nullptr;
  aclTensor* lse = nullptr;
  aclTensor* grad_loss = nullptr;
  aclTensor* grad_z = nullptr;
  aclTensor* grad = nullptr;
};

template <class Member, class Value>
Arguments with(Arguments arguments, Member Arguments::*member, Value value) {
  arguments.*member = value;
  return arguments;
}

class AclLoss : public Acl {
 protected:
  int forward(const Arguments& a) {
    return run(aclnnCrossEntropyLossGetWorkspaceSize, aclnnCrossEntropyLoss, a.input, a.target,
               a.weight, const_cast<char*>(a.reduction), a.ignore_index, a.smoothing, a.z_scale,
               a.return_z, a.loss, a.log_prob, a.z_loss, a.lse);
  }

  int backward(const Arguments& a) {
    return run(aclnnCrossEntropyLossGradGetWorkspaceSize, aclnnCrossEntropyLossGrad, a.grad_loss,
               a.log_prob, a.target, a.weight, a.grad_z, a.lse, const_cast<char*>(a.reduction),
               a.ignore_index, a.smoothing, a.z_scale, a.grad);
  }

  // A valid mean over the tensors below.
  Arguments small() {
    return {.input = describe(logits),
            .target = describe(targets),
            .loss = describe(loss),
            .log_prob = describe(log_prob),
            .grad_loss = describe(one),
            .grad = describe(grad)};
  }

  Tensor logits = Tensor::of(DType::f32, {3, 3}, {1, 2, 3, 1, 0, -1, 0.5, 0.5, 2});
  Tensor targets = Tensor::of(DType::i64, {3}, {2, 0, 1});
  Tensor one = Tensor::of(DType::f32, {1}, {1});
  Tensor loss{DType::f32, {1}};
  Tensor log_prob{DType::f32, {3, 3}};
  Tensor grad{DType::f32, {3, 3}};
};

TEST_F(AclLoss, GivesPyTorchsNumbers) {
  Tensor weight = Tensor::of(DType::f32, {3}, {0.5, 1, 2});
  Arguments a = with(small(), &Arguments::weight, describe(weight));
  ok(forward(with(a, &Arguments::reduction, nullptr)));
  EXPECT_NEAR(loss.at(0), 0.8251417, 1e-6);
  a.smoothing = 0.1;
  ok(forward(a));
  EXPECT_NEAR(loss.at(0), 0.8701959, 1e-6);
  Tensor scalar = Tensor::of(DType::f32, {}, {1});
  ok(backward(with(a, &Arguments::grad_loss, describe(scalar))));
  EXPECT_TRUE(
      close({grad.at(0), grad.at(1), grad.at(2)}, {0.0445406, 0.1244942, -0.1690347}, 0, 1e-6));
  ok(forward(with(a, &Arguments::ignore_index, 1)));
  EXPECT_NEAR(loss.at(0), 0.4982219, 1e-6);

  Tensor losses(DType::f32, {3});
  a.loss = describe(losses);
  ok(forward(with(a, &Arguments::reduction, "None")));
  EXPECT_TRUE(close(losses.values(), {0.8479114, 0.3976434, 1.8001308}, 0, 1e-6));
}

TEST_F(AclLoss, BothPassesMatchTheReferenceInAnyLayoutAndType) {
  Rng rng(3);
  for (int trial = 0; trial < 150; ++trial) {
    SCOPED_TRACE("trial " + std::to_string(trial));
    const DType dtype = pick_of(rng, {DType::f32, DType::f16, DType::bf16});
    const std::int64_t rows = pick(rng, 1, 9);
    const std::int64_t classes = trial % 50 == 0 ? 33000 : pick(rng, 1, 70);
    const auto reduction = static_cast<std::size_t>(pick(rng, 0, 2));
    const Dims loss_shape{reduction == 2 ? rows : 1};
    const auto random = [&](DType type, const Dims& shape, double low, double high) {
      Tensor tensor = Tensor::any_layout(type, shape, rng);
      tensor.fill([&](std::int64_t) { return pick_real(rng, low, high); });
      return tensor;
    };
    Arguments a{.reduction = std::array{"mean", "sum", "none"}[reduction],
                .ignore_index = coin(rng) ? -100 : pick(rng, 0, classes - 1),
                .smoothing = pick_of(rng, {0.0, 0.1, 1.0}),
                .z_scale = pick_of(rng, {0.0, 0.01}),
                .return_z = true};
    Tensor x = random(dtype, {rows, classes}, -4, 4);
    Tensor y = Tensor::any_layout(DType::i64, {rows}, rng);
    y.fill([&](std::int64_t) {
      return static_cast<double>(pick(rng, 0, 4) == 0 ? a.ignore_index : pick(rng, 0, classes - 1));
    });
    Tensor w = random(DType::f32, {classes}, 0.5, 2);
    Tensor g = random(dtype, loss_shape, -2, 2);
    Tensor gz = random(dtype, loss_shape, -2, 2);
    Tensor l = Tensor::any_layout(dtype, loss_shape, rng);
    Tensor z = Tensor::any_layout(dtype, loss_shape, rng);
    Tensor lse = Tensor::any_layout(dtype, {rows}, rng);
    Tensor lp = Tensor::any_layout(dtype, {rows, classes}, rng);
    Tensor dx = Tensor::any_layout(dtype, {rows, classes}, rng);
    a.input = describe(x);
    a.target = describe(y);
    a.weight = coin(rng) ? describe(w) : nullptr;
    a.loss = describe(l);
    a.log_prob = describe(lp);
    a.z_loss = describe(z);
    a.lse = describe(lse);
    a.grad_loss = describe(g);
    a.grad_z = pick(rng, 0, 3) > 0 ? describe(gz) : nullptr;
    a.grad = describe(dx);
    ok(forward(a));
    ok(backward(a));

    const LossAnswer want =
        reference_loss({.rows = rows,
                        .classes = classes,
                        .logits = x.values(),
                        .targets = y.values(),
                        .probabilities = {},
                        .weights = a.weight != nullptr ? w.values() : Values{},
                        .upstream = g.values(),
                        .z_upstream = a.grad_z != nullptr ? gz.values() : Values{},
                        .options = {.ignore_index = a.ignore_index,
                                    .reduction = static_cast<Reduction>(reduction),
                                    .label_smoothing = a.smoothing,
                                    .z_loss = a.z_scale,
                                    .z_loss_in_loss = false}});
    const double relative = epsilon(dtype) + 1e-5;
    ASSERT_TRUE(close(l.values(), want.loss, relative, 1e-5));
    ASSERT_TRUE(close(z.values(), want.z_loss, relative, 1e-5));
    ASSERT_TRUE(close(lp.values(), want.log_probs, relative, 1e-5));
    ASSERT_TRUE(a.z_scale == 0 ? lse.untouched() : close(lse.values(), want.lse, relative, 1e-5));
    // The gradient starts from rounded log-probabilities, and p * |log p| is below 1.
    ASSERT_TRUE(close(dx.values(), want.grad, relative, relative * want.grad_scale + 1e-7));
    ASSERT_TRUE(l.gaps_untouched() && lp.gaps_untouched() && dx.gaps_untouched());
  }
}

TEST_F(AclLoss, UnwantedZLossOutputsMayBeNullEmptyOrFull) {
  Tensor z(DType::f32, {1});
  Tensor lse(DType::f32, {3});
  Arguments a = small();
  a.z_loss = a.lse = a.grad_z = describe(nullptr, ACL_FLOAT, {0});
  ok(forward(a));
  ok(backward(a));
  const double plain = loss.at(0);
  ok(forward(with(a, &Arguments::z_scale, 0.5)));
  ok(backward(with(a, &Arguments::z_scale, 0.5)));
  EXPECT_EQ(loss.at(0), plain);
  a.z_loss = describe(z);
  a.lse = describe(lse);
  ok(forward(a));
  EXPECT_TRUE(z.untouched() && lse.untouched());
}

TEST_F(AclLoss, TakesNoRowsAndMoreThanTheVendorsLimit) {
  Arguments a = small();
  a.input = a.log_prob = a.grad = fresh(ACL_FLOAT, {0, 3});
  a.target = fresh(ACL_INT64, {0});
  loss.set(0, 1);
  ok(forward(a));
  EXPECT_TRUE(std::isnan(loss.at(0)));
  ok(forward(with(a, &Arguments::reduction, "sum")));
  EXPECT_EQ(loss.at(0), 0);
  ok(backward(a));

  constexpr std::int64_t rows = 200'001;
  a.input = a.log_prob = describe(device_copy(std::vector<float>(2 * rows)), ACL_FLOAT, {rows, 2});
  a.target = describe(device_copy({0, 0}), ACL_INT64, {rows}, {0});
  ok(forward(a));
  EXPECT_NEAR(loss.at(0), std::log(2), 1e-6);
}

TEST_F(AclLoss, ABadTargetGivesNanAndFailsOneSynchronisation) {
  for (const int bad : {3, -1}) {
    const std::string value = std::to_string(bad);
    targets.set(1, bad);
    loss.set(0, 1);
    fails(forward(small()), ACL_ERROR_RT_PARAM_INVALID, "aclnnCrossEntropyLoss failed");
    EXPECT_NE(std::string(aclGetRecentErrMsg()).find(" is " + value), std::string::npos);
    EXPECT_TRUE(std::isnan(loss.at(0)));
    ok(aclrtSynchronizeStream(stream));

    grad.fill([](std::int64_t) { return 1; });
    fails(backward(small()), ACL_ERROR_RT_PARAM_INVALID, "aclnnCrossEntropyLossGrad failed");
    EXPECT_TRUE(std::isnan(grad.at(3)));
  }
  ok(forward(with(small(), &Arguments::ignore_index, -1)));
  EXPECT_NEAR(loss.at(0), (0.4076060 + 1.8689811) / 2, 1e-6);
}

TEST_F(AclLoss, ABadTargetIsNamedInAnyLayoutAndWorkspace) {
  Tensor reversed(Layout(DType::i64, {3}, {-2}));
  reversed.fill([](std::int64_t row) { return row == 2 ? 9 : 0; });
  const Arguments a = with(small(), &Arguments::target, describe(reversed));
  std::uint64_t bytes = 0;
  aclOpExecutor* executor = nullptr;
  ok(aclnnCrossEntropyLossGetWorkspaceSize(a.input, a.target, nullptr, nullptr, -100, 0, 0, false,
                                           a.loss, a.log_prob, nullptr, nullptr, &bytes,
                                           &executor));
  ok(aclnnCrossEntropyLoss(static_cast<char*>(device(bytes + 1)) + 1, bytes, executor, stream));
  fails(aclrtSynchronizeStream(stream), ACL_ERROR_RT_PARAM_INVALID, "target is 9 in row 2");
}

TEST_F(AclLoss, EveryKindOfSynchronisationReportsABadTarget) {
  targets.set(0, 7);
  const Arguments a = small();
  const auto launch = [&](aclrtStream on) {
    std::uint64_t bytes = 0;
    aclOpExecutor* executor = nullptr;
    ok(aclnnCrossEntropyLossGetWorkspaceSize(a.input, a.target, nullptr, nullptr, -100, 0, 0, false,
                                             a.loss, a.log_prob, nullptr, nullptr, &bytes,
                                             &executor));
    ok(aclnnCrossEntropyLoss(bytes > 0 ? device(bytes) : nullptr, bytes, executor, on));
  };
  constexpr int failed = ACL_ERROR_RT_PARAM_INVALID;
  aclrtStream other = nullptr;
  aclrtEvent event = nullptr;
  ok(aclrtCreateStream(&other));
  ok(aclrtCreateEvent(&event));

  keep_busy(stream);
  ok(aclrtRecordEvent(event, stream));
  launch(stream);
  download(device(4), 1);
  ok(aclrtSynchronizeEvent(event));  // it was recorded before the failure
  ok(aclrtSynchronizeStream(other));
  ok(aclrtRecordEvent(event, stream));
  fails(aclrtSynchronizeEvent(event), failed, "target");
  launch(stream);
  fails(aclrtSynchronizeStreamWithTimeout(stream, 60'000), failed, "target");
  launch(nullptr);
  fails(aclrtSynchronizeDevice(), failed, "target");
  launch(other);
  fails(aclrtDestroyStream(other), failed, "target");
  ok(aclrtDestroyEvent(event));
}

TEST_F(AclLoss, RefusesBadArgumentsAndWritesNothing) {
  using A = Arguments;
  const A good = small();
  const auto both = [&](const A& a, int status, const char* mention, int line = __builtin_LINE()) {
    fails(forward(a), status, mention, __FILE__, line);
    fails(backward(a), status, mention, __FILE__, line);
  };
  both(with(good, &A::target, nullptr), null_pointer, "target is null");
  both(with(good, &A::log_prob, nullptr), null_pointer, "logProb");
  both(with(good, &A::target, fresh(ACL_INT32, {3})), invalid, "ACL_INT32; it must be ACL_INT64");
  both(with(good, &A::target, fresh(ACL_INT64, {3, 1})), invalid, "[3, 1]; it must be [3]");
  both(with(good, &A::weight, fresh(ACL_FLOAT16, {3})), invalid, "weightOptional is ACL_FLOAT16");
  both(with(good, &A::weight, fresh(ACL_FLOAT, {4})), invalid, "weightOptional is [4]");
  both(with(good, &A::reduction, "max"), invalid, "reduction is \"max\"");
  both(with(good, &A::reduction, "none"), invalid, "[1]; it must be [3]");
  both(with(good, &A::ignore_index, 3), invalid, "ignoreIndex is 3");
  for (const double bad : {-0.1, 1.1, double{NAN}}) {
    both(with(good, &A::smoothing, bad), invalid, "labelSmoothing");
  }
  for (const double bad : {-0.1, 1.0, double{NAN}}) {
    both(with(good, &A::z_scale, bad), invalid, "lseSquareScaleForZloss");
  }

  fails(forward(with(good, &A::input, nullptr)), null_pointer, "input is null");
  fails(forward(with(good, &A::loss, nullptr)), null_pointer, "lossOut is null");
  fails(forward(with(good, &A::input, fresh(ACL_DOUBLE, {3, 3}))), invalid, "ACL_DOUBLE");
  for (const Sizes& shape : {Sizes{9}, Sizes{3, 3, 1}, Sizes{3, 0}}) {
    fails(forward(with(good, &A::input, fresh(ACL_FLOAT, shape))), invalid, "must be [N, C]");
  }
  fails(forward(with(good, &A::loss, fresh(ACL_BF16, {1}))), invalid, "lossOut is ACL_BF16");
  fails(forward(with(good, &A::log_prob, fresh(ACL_FLOAT, {3, 4}))), invalid,
        "logProbOut is [3, 4]");
  fails(forward(with(good, &A::loss, describe(storage_of(good.log_prob), ACL_FLOAT, {1}))), invalid,
        "overlap");
  A z = with(with(good, &A::z_scale, 0.1), &A::return_z, true);
  fails(forward(z), null_pointer, "zlossOut is null");
  fails(forward(with(z, &A::z_loss, fresh(ACL_FLOAT, {0}))), invalid, "zlossOut is [0]");
  z.z_loss = z.grad_z = fresh(ACL_FLOAT, {1});
  both(with(z, &A::lse, fresh(ACL_FLOAT, {2})), invalid, "[2]; it must be [3]");

  fails(backward(z), null_pointer, "lseForZlossOptional is null");
  fails(backward(with(good, &A::grad_loss, nullptr)), null_pointer, "gradLoss is null");
  fails(backward(with(good, &A::grad, fresh(ACL_FLOAT16, {3, 3}))), invalid, "xGradOut");
  EXPECT_TRUE(loss.untouched() && log_prob.untouched() && grad.untouched());
}

}  // namespace
}  // namespace samedice::test
