#include <cmath>
#include <limits>

#include "acl/support.h"
#include "support/expect.h"
#include "support/reference_dropout.h"

namespace samedice::test {
namespace {

using AclDropout = Acl;

constexpr double infinity = std::numeric_limits<double>::infinity();

Dims mask_shape(std::int64_t elements) { return {(elements + 127) / 128 * 16}; }

Values mask_values(const std::vector<bool>& keeps) {
  const std::vector<std::uint8_t> bytes = packed(keeps);
  return {bytes.begin(), bytes.end()};
}

Tensor random_tensor(const Dims& shape, Rng& rng) {
  Tensor tensor =
      Tensor::any_layout(pick_of(rng, {DType::f32, DType::f16, DType::bf16}), shape, rng);
  tensor.fill([&](std::int64_t) { return pick_real(rng, -4, 4); });
  return tensor;
}

TEST_F(AclDropout, GivesTheInferredStreamsKnownMasks) {
  struct Known {
    DType dtype;
    std::int64_t count;
    Values first_bytes;
  };
  for (const Known& known :
       {Known{DType::f32, 15, {0x7f, 0x3f}}, Known{DType::f32, 30, {0xdd, 0x97, 0xdd, 0x2f}},
        Known{DType::f32, 32, {0xf9, 0xf5, 0x53, 0xa9}},
        Known{DType::f16, 32, {0x69, 0x9f, 0x65, 0xef}}}) {
    Tensor x(known.dtype, {known.count});
    Tensor mask(DType::u8, {16});
    ok(dropout_v3(describe(x), 0.3, 1234, 8, describe(x), describe(mask)));
    Values want = known.first_bytes;
    want.resize(16);
    EXPECT_TRUE(identical(mask.values(), want));
  }
}

TEST_F(AclDropout, ForwardAndBackwardMatchTheReferenceInAnyLayoutAndType) {
  Rng rng(1);
  for (int trial = 0; trial < 150; ++trial) {
    Dims shape;
    for (std::int64_t axis = pick(rng, 0, 8); axis > 0; --axis) shape.push_back(pick(rng, 1, 3));
    if (trial % 50 == 0) shape = {201, 170 + trial / 50};  // too large to run inline
    SCOPED_TRACE("trial " + std::to_string(trial) + ", shape " + to_string(shape));
    Tensor x = random_tensor(shape, rng);
    Tensor y = random_tensor(shape, rng);
    Tensor mask = Tensor::any_layout(DType::u8, mask_shape(x.size()), rng);
    const DType from = x.layout().dtype;
    const DType to = y.layout().dtype;
    DropoutOptions options{.p = pick_real(rng, 0.01, 0.99),
                           .seed = rng(),
                           .offset = rng() / 4 * 4,
                           .profile = Profile::named("ascend-950")};
    const std::vector<bool> keeps = reference_keeps(Layout(from, shape), options);

    ok(dropout_v3(describe(x), options.p, static_cast<std::int64_t>(options.seed),
                  static_cast<std::int64_t>(options.offset), describe(y), describe(mask)));
    const Values forward = reference_apply(x.values(), keeps, from, to, options, false);
    ASSERT_TRUE(identical(y.values(), forward));
    ASSERT_TRUE(identical(mask.values(), mask_values(keeps)));

    y.fill([](std::int64_t) { return 9; });
    ok(run(aclnnDropoutDoMaskGetWorkspaceSize, aclnnDropoutDoMask, describe(x), describe(mask),
           options.p, describe(y)));
    ASSERT_TRUE(identical(y.values(), forward));

    y.fill([](std::int64_t) { return 9; });
    ok(run(aclnnDropoutBackwardGetWorkspaceSize, aclnnDropoutBackward, describe(x), describe(mask),
           1 / (1 - options.p), describe(y)));
    options.profile = {};
    ASSERT_TRUE(identical(y.values(), reference_apply(x.values(), keeps, from, to, options, true)));
    ASSERT_TRUE(y.gaps_untouched() && mask.gaps_untouched());
  }
}

TEST_F(AclDropout, V3AndDoMaskLeaveTheMaskAloneAtZeroAndOne) {
  const Values values{1, -2, infinity, NAN};
  Tensor x = Tensor::of(DType::f32, {4}, values);
  for (const double p : {0.0, 1.0}) {
    const Values want = p == 0 ? values : Values(4, 0);
    const Values garbage(16, 0x55);
    Tensor mask = Tensor::of(DType::u8, {16}, garbage);
    std::vector<Tensor> out(2, Tensor(DType::f16, {4}));
    ok(dropout_v3(describe(x), p, 1, 0, describe(out[0]), describe(mask)));
    EXPECT_TRUE(identical(mask.values(), garbage));
    ok(run(aclnnDropoutDoMaskGetWorkspaceSize, aclnnDropoutDoMask, describe(x), describe(mask), p,
           describe(out[1])));
    for (const Tensor& each : out) EXPECT_TRUE(identical(each.values(), want));
  }
}

TEST_F(AclDropout, BackwardAppliesItsMaskAtTheEndsOfTheScale) {
  Tensor x = Tensor::of(DType::f32, {4}, {1, -2, 3, infinity});
  Tensor mask = Tensor::of(DType::u8, {16}, Values(16, 0x55));
  for (const double scale : {1.0, 0.0, infinity}) {
    Tensor out(DType::f32, {4});
    ok(run(aclnnDropoutBackwardGetWorkspaceSize, aclnnDropoutBackward, describe(x), describe(mask),
           scale, describe(out)));
    EXPECT_TRUE(identical(out.values(), scale == 1 ? Values{1, 0, 3, 0} : Values(4, 0)));
  }
}

TEST_F(AclDropout, WorksInPlaceAndDropsInfinitiesToZero) {
  Tensor x = Tensor::of(DType::f32, {4, 2}, Values(8, -infinity));
  aclTensor* both = describe(x);
  ok(dropout_v3(both, 0.5, 1234, 0, both, fresh(ACL_UINT8, {16})));
  EXPECT_TRUE(identical(x.values(), {-infinity, 0, -infinity, 0, 0, -infinity, 0, -infinity}));
}

TEST_F(AclDropout, TakesEmptyTensorsWithOrWithoutMemory) {
  ok(dropout_v3(fresh(ACL_FLOAT, {3, 0}), 0.5, 1, 0, fresh(ACL_FLOAT, {3, 0}),
                fresh(ACL_UINT8, {0})));
  aclTensor* none = describe(nullptr, ACL_FLOAT, {0});
  aclTensor* mask = describe(nullptr, ACL_UINT8, {0});
  ok(dropout_v3(none, 0.5, 1, 0, none, mask));
  ok(run(aclnnDropoutDoMaskGetWorkspaceSize, aclnnDropoutDoMask, none, mask, 0.5, none));
}

TEST_F(AclDropout, GenMaskDrawsThePortableProfile) {
  Rng rng(2);
  const Sizes sizes{3, 1, 1, 1, 1, 1, 1, 1, 101};
  aclIntArray* shape = aclCreateIntArray(sizes.data(), sizes.size());
  for (const double p : {0.0, 0.2, 0.7, 1.0}) {
    const Values want =
        mask_values(reference_keeps(Layout(DType::f32, {303}), {.p = p, .seed = 5, .offset = 1}));
    Tensor mask = Tensor::any_layout(DType::u8, {48}, rng);
    ok(run(aclnnDropoutGenMaskGetWorkspaceSize, aclnnDropoutGenMask, shape, p, 5, 1,
           describe(mask)));
    EXPECT_TRUE(identical(mask.values(), want));

    Tensor longer = Tensor::any_layout(DType::u8, {80}, rng);
    longer.fill([](std::int64_t) { return 7; });
    ok(run(aclnnDropoutGenMaskV2GetWorkspaceSize, aclnnDropoutGenMaskV2, shape, p, 5, 1, ACL_BF16,
           describe(longer)));
    Values padded = want;
    padded.resize(80, 7);
    EXPECT_TRUE(identical(longer.values(), padded));
  }
  ok(aclDestroyIntArray(shape));
}

TEST_F(AclDropout, V3RefusesBadArgumentsAndWritesNothing) {
  Tensor out(DType::f32, {4, 2});
  Tensor bits(DType::u8, {16});
  aclTensor* x = fresh(ACL_FLOAT, {4, 2});
  aclTensor* y = describe(out);
  aclTensor* mask = describe(bits);
  fails(dropout_v3(nullptr, 0.5, 1, 0, y, mask), null_pointer, "input is null");
  fails(dropout_v3(x, 0.5, 1, 0, nullptr, mask), null_pointer, "out is null");
  fails(dropout_v3(fresh(ACL_INT32, {1}), 2, 1, 1, y, nullptr), null_pointer, "maskOut is null");
  fails(dropout_v3(fresh(ACL_DOUBLE, {4, 2}), 0.5, 1, 0, y, mask), invalid,
        "the data type of input is ACL_DOUBLE; it must be ACL_FLOAT, ACL_FLOAT16 or ACL_BF16");
  fails(dropout_v3(x, 0.5, 1, 0, fresh(ACL_INT32, {4, 2}), mask), invalid, "out is ACL_INT32");
  fails(dropout_v3(x, 0.5, 1, 0, y, fresh(ACL_BOOL, {16})), invalid, "maskOut is ACL_BOOL");
  fails(dropout_v3(x, -0.1, 1, 0, y, mask), invalid, "p is -0.1; it must be in [0, 1]");
  fails(dropout_v3(x, 1.5, 1, 0, y, mask), invalid, "p is 1.5");
  fails(dropout_v3(x, NAN, 1, 0, y, mask), invalid, "p is nan");
  fails(dropout_v3(x, 0.5, 1, 6, y, mask), invalid, "offset is 6");
  fails(dropout_v3(x, 0, 1, -1, y, mask), invalid, "offset is -1");
  fails(dropout_v3(fresh(ACL_FLOAT, Sizes(9, 1)), 0.5, 1, 0, y, mask), invalid, "of input is 9");
  fails(dropout_v3(fresh(ACL_FLOAT, {8}), 0.5, 1, 0, y, mask), invalid, "[4, 2]; it must be [8]");
  for (const Sizes& shape : {Sizes{1}, Sizes{32}, Sizes{16, 1}, Sizes{}}) {
    fails(dropout_v3(x, 0.5, 1, 0, y, fresh(ACL_UINT8, shape)), invalid, "must be [16] for 8");
  }
  fails(run(aclnnDropoutV3GetWorkspaceSize, aclnnDropoutV3, x, fresh(ACL_INT64, {}), 0.5, 1, 0, y,
            mask),
        invalid, "optionalNoiseShape");
  std::uint64_t bytes = 0;
  aclOpExecutor* executor = nullptr;
  fails(aclnnDropoutV3GetWorkspaceSize(x, nullptr, 0.5, 1, 0, y, mask, nullptr, &executor),
        null_pointer, "workspaceSize is null");
  fails(aclnnDropoutV3GetWorkspaceSize(x, nullptr, 0.5, 1, 0, y, mask, &bytes, nullptr),
        null_pointer, "executor is null");
  EXPECT_TRUE(out.untouched() && bits.untouched());
}

TEST_F(AclDropout, RefusesOverlaps) {
  void* block = device(256);
  aclTensor* x = describe(block, ACL_FLOAT, {8});
  aclTensor* y = fresh(ACL_FLOAT, {8});
  aclTensor* mask = fresh(ACL_UINT8, {16});
  fails(dropout_v3(x, 0.5, 1, 0, describe(block, ACL_FLOAT, {8}, {1}, 1), mask), invalid,
        "overlap");
  fails(dropout_v3(y, 0.5, 1, 0, describe(block, ACL_FLOAT, {8}, {0}), mask), invalid, "overlap");
  for (const std::int64_t stride : {1, 2}) {
    aclTensor* over_x = describe(block, ACL_UINT8, {16}, {stride});
    fails(dropout_v3(x, 0.5, 1, 0, y, over_x), invalid, "overlap");
    fails(dropout_v3(y, 0.5, 1, 0, x, over_x), invalid, "overlap");
    fails(run(aclnnDropoutDoMaskGetWorkspaceSize, aclnnDropoutDoMask, y, over_x, 0.5, x), invalid,
          "overlap");
  }
  fails(dropout_v3(y, 0.5, 1, 0, y, describe(block, ACL_UINT8, {16}, {0})), invalid, "itself");
}

TEST_F(AclDropout, MaskOperatorsRefuseBadArguments) {
  aclTensor* x = fresh(ACL_FLOAT, {512});
  aclTensor* mask = fresh(ACL_UINT8, {64});
  aclTensor* too_short = fresh(ACL_UINT8, {63});
  const auto do_mask = [&](aclTensor* bits, double p) {
    return run(aclnnDropoutDoMaskGetWorkspaceSize, aclnnDropoutDoMask, x, bits, p, x);
  };
  fails(do_mask(nullptr, 0.5), null_pointer, "mask is null");
  fails(do_mask(too_short, 0.5), invalid, "[63]; it must be [64] or longer");
  fails(do_mask(fresh(ACL_BOOL, {512}), 0.5), invalid, "ACL_BOOL");
  fails(do_mask(mask, 2), invalid, "prob is 2");

  const auto backward = [&](aclTensor* bits, double scale) {
    return run(aclnnDropoutBackwardGetWorkspaceSize, aclnnDropoutBackward, x, bits, scale, x);
  };
  fails(backward(fresh(ACL_UINT8, {512}), 2), invalid, "[512]; it must be [64]");
  fails(backward(mask, 0.5), invalid, "scale is 0.5");
  fails(backward(mask, NAN), invalid, "scale is nan");

  const auto generate = [&](const Sizes& sizes, double p, aclDataType type, aclTensor* bits) {
    aclIntArray* shape = aclCreateIntArray(sizes.data(), sizes.size());
    const int status = run(aclnnDropoutGenMaskV2GetWorkspaceSize, aclnnDropoutGenMaskV2, shape, p,
                           1, 0, type, bits);
    ok(aclDestroyIntArray(shape));
    return status;
  };
  fails(generate({512}, 0.5, ACL_FLOAT, too_short), invalid, "[63]");
  fails(generate({512}, -1, ACL_FLOAT, mask), invalid, "prob is -1");
  fails(generate({512}, 0.5, ACL_INT8, mask), invalid, "probDataType is ACL_INT8");
  fails(generate({-2, -2}, 0.5, ACL_FLOAT, mask), invalid, "shape is -2");
  fails(generate({1LL << 32, 1LL << 32}, 0.5, ACL_FLOAT, mask), invalid, "4294967296");
  fails(run(aclnnDropoutGenMaskGetWorkspaceSize, aclnnDropoutGenMask, nullptr, 0.5, 1, 0, mask),
        null_pointer, "shape is null");
}

}  // namespace
}  // namespace samedice::test
