#include <cmath>
#include <optional>

#include "conformance/on_dropout.h"
#include "support/expect.h"
#include "support/reference_dropout.h"
#include "support/tensor.h"

namespace samedice::test {
namespace {

SAMEDICE_CONFORMANCE_SUITE(DropoutAdd);

using Mask = std::vector<std::uint8_t>;
using Values = std::vector<double>;

Tensor filled(Tensor tensor, Rng& rng) {
  const double infinity = INFINITY;
  return tensor.fill([&](auto) {
    if (pick(rng, 0, 20) > 0) return pick_real(rng, -4, 4);
    return pick_of<double>(rng, {infinity, -infinity, NAN, 0.0, -0.0, 1e-39, 6e-8, 60000, 3e38});
  });
}

// Nothing, or a tensor that broadcasts to `shape`.
std::optional<Tensor> any_addend(DType dtype, const Dims& shape, Rng& rng) {
  if (pick(rng, 0, 4) == 0) return {};
  Dims own;
  for (auto axis = static_cast<int>(coin(rng) ? 0 : pick(rng, 0, shape.size()));
       axis < shape.size(); ++axis) {
    own.push_back(pick(rng, 0, 3) == 0 ? 1 : shape[axis]);
  }
  return filled(coin(rng) ? Tensor(dtype, own) : Tensor::any_layout(dtype, own, rng), rng);
}

Values sum(Values values, const Dims& shape, const std::optional<Tensor>& addend, DType real) {
  for (std::int64_t i = 0; addend && i < std::ssize(values); ++i) {
    const Dims& own = addend->layout().shape;
    const Dims index = index_of(i, shape);
    std::int64_t place = 0;
    for (int axis = 0; axis < own.size(); ++axis) {
      place = place * own[axis] + index[shape.size() - own.size() + axis] % own[axis];
    }
    values[i] = rounded(values[i] + addend->at(place), real);
  }
  return values;
}

struct Case {
  Tensor input;
  std::optional<Tensor> bias, residual;
  Tensor out;
  DropoutOptions options;

  DropoutAddends addends() const {
    DropoutAddends result;
    if (bias) result.bias = bias->view();
    if (residual) result.residual = residual->view();
    return result;
  }

  void check() {
    const Dims shape = input.layout().shape;
    const DType from = input.layout().dtype;
    const DType to = out.layout().dtype;
    const DType real = from == DType::f64 || to == DType::f64 ? DType::f64 : DType::f32;
    const std::vector<bool> keeps = reference_keeps(input.layout(), options);
    const Values biased = sum(input.values(), shape, bias, real);
    Values want =
        sum(reference_apply(biased, keeps, from, real, options, false), shape, residual, real);
    for (double& value : want) value = rounded(value, to);

    Mask mask(dropout_mask_bytes(shape), 0xAA);
    on::dropout_add(input.view(), addends(), out.view(), mask, options);
    EXPECT_TRUE(identical(out.values(), want));
    EXPECT_TRUE(out.gaps_untouched());
    EXPECT_TRUE(mask == packed(keeps));

    const bool over_residual = residual && residual->layout().shape == shape;
    if (!over_residual && from != to) return;
    Tensor& overwritten = over_residual ? *residual : input;
    on::dropout_add(input.view(), addends(), overwritten.view(), options);
    EXPECT_TRUE(identical(overwritten.values(), want));
  }
};

TEST_P(DropoutAdd, MatchesTheReferenceInAnyProfileTypeAndLayout) {
  Rng rng(1);
  for (int trial = 0; trial < 300 && !HasFailure(); ++trial) {
    Dims shape;
    for (std::int64_t rank = pick(rng, 0, 4), most = 5000; rank > 0; --rank) {
      const std::int64_t size =
          pick(rng, 1, std::min(most, pick_of<std::int64_t>(rng, {4, 90, most})));
      shape.push_back(size >= 8 && coin(rng) ? size / 8 * 8 : size);
      most /= size;
    }
    const DType from = pick_floating(rng);
    const DType to = coin(rng) ? from : pick_floating(rng);
    const bool dense = coin(rng);
    const auto tensor = [&](DType dtype) {
      return dense ? Tensor(dtype, shape) : Tensor::any_layout(dtype, shape, rng);
    };
    const char* profile =
        pick_of(rng, {"portable", "portable", "portable-7", "ascend-950", "h100", "cuda-1x256"});
    SCOPED_TRACE(testing::Message() << "trial " << trial << ", " << profile << to_string(shape));
    Case{filled(tensor(from), rng),
         any_addend(from, shape, rng),
         any_addend(to, shape, rng),
         tensor(to),
         {.p = pick_of(rng, {0.0, 1.0, 0.1, 0.2, 0.9}),
          .seed = rng(),
          .profile = Profile::named(profile)}}
        .check();
  }
}

TEST_P(DropoutAdd, LongTensorsAndShardsWithEachAddend) {
  Rng rng(2);
  const Dims shape{121, 257};
  for (const DType dtype : floating_types) {
    for (int present = 0; present < 4; ++present) {
      Case each{filled(Tensor(dtype, shape), rng), {}, {}, Tensor(dtype, shape), {.p = 0.2}};
      if (present % 2 == 1) each.bias = filled(Tensor(dtype, {shape[1]}), rng);
      if (present >= 2) each.residual = filled(Tensor(dtype, shape), rng);
      if (present % 3 == 0) each.options.shard = Shard{{200, 1001}, {5, 333}};
      each.check();
    }
  }
}

TEST_P(DropoutAdd, NamesABadAddendAndWritesNothing) {
  const Tensor input = Tensor::of(DType::f32, {2, 3}, {1, 2, 3, 4, 5, 6});
  Tensor out(DType::f32, {2, 3});
  Tensor other(DType::f32, {8});
  const auto with = [&](const DropoutAddends& addends) {
    return [&, addends] { on::dropout_add(input.view(), addends, out.view(), {}); };
  };
  const auto view = [&](DType dtype, const Dims& shape) {
    return ConstView(other.view().data, {dtype, shape});
  };
  const auto value = Error::Kind::value;
  EXPECT_TRUE(refuses(with({.bias = view(DType::f32, {2})}), value,
                      {"dropout_add: bias has shape [2]", "broadcast to [2, 3]"}));
  EXPECT_TRUE(refuses(with({.residual = view(DType::f32, {1, 2, 3})}), value,
                      {"residual has shape [1, 2, 3]"}));
  EXPECT_TRUE(refuses(with({.bias = view(DType::bf16, {3})}), Error::Kind::type,
                      {"bias has type bfloat16", "float32, like input"}));
  EXPECT_TRUE(refuses(with({.residual = view(DType::f16, {3})}), Error::Kind::type,
                      {"residual has type float16", "like out"}));
  EXPECT_TRUE(refuses(with({.bias = ConstView(out.view().data, {DType::f32, {3}})}), value,
                      {"out partly overlaps bias"}));
  const std::span mask(static_cast<std::uint8_t*>(other.view().data), 16);
  EXPECT_TRUE(refuses(
      [&] {
        on::dropout_add(input.view(), {.residual = view(DType::f32, {3})}, out.view(), mask, {});
      },
      value, {"mask overlaps residual"}));
  EXPECT_TRUE(out.untouched());
  EXPECT_TRUE(other.untouched());
}

}  // namespace
}  // namespace samedice::test
