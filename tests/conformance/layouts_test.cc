// Every operator gives what it gives on contiguous copies, whatever each argument's layout is, and
// writes all of its outputs and nothing else.
#include <deque>

#include "conformance/linear_cross_entropy.h"
#include "conformance/on_dropout.h"
#include "conformance/on_philox.h"
#include "conformance/on_random.h"
#include "conformance/on_softmax.h"
#include "support/expect.h"

namespace samedice::test {
namespace {

SAMEDICE_CONFORMANCE_SUITE(Layouts);

// Hands out a call's tensors. Two of one seed make the same choices and values, in other layouts.
class Arguments {
 public:
  Arguments(std::uint64_t seed, bool contiguous) : rng(seed), contiguous_(contiguous) {}

  Rng rng;

  ConstView input(DType dtype, const Dims& shape, double low, double high) {
    Tensor made = Tensor::any_input(dtype, shape, rng);
    made.fill([&](auto) { return pick_real(rng, low, high); });
    return inputs_.emplace_back(contiguous_ ? made.contiguous() : std::move(made)).view();
  }

  View output(DType dtype, const Dims& shape) {
    Tensor made = Tensor::any_layout(dtype, shape, rng);
    return outputs.emplace_back(contiguous_ ? Tensor(dtype, shape) : std::move(made)).view();
  }

  std::span<std::uint8_t> mask(std::int64_t bytes) {
    void* data = outputs.emplace_back(DType::u8, Dims{bytes}).view().data;
    return {static_cast<std::uint8_t*>(data), static_cast<std::size_t>(bytes)};
  }

  std::deque<Tensor> outputs;

 private:
  std::deque<Tensor> inputs_;
  bool contiguous_;
};

std::int64_t most_elements(Rng& rng) { return std::int64_t{1} << pick(rng, 8, 16); }

// With `roundings`, sums may be taken in another order.
template <class Call>
void expect_layouts_not_to_matter(int trials, double roundings, const Call& call) {
  for (int seed = 0; seed < (on_gpu() ? trials / 4 : trials); ++seed) {
    Arguments strided(seed, false), plain(seed, true);
    call(strided);
    call(plain);
    for (std::size_t k = 0; k < plain.outputs.size(); ++k) {
      const Tensor& got = strided.outputs[k];
      SCOPED_TRACE(testing::Message() << "seed " << seed << ", output " << k << " of shape "
                                      << to_string(got.layout().shape) << " and strides "
                                      << to_string(got.layout().strides));
      const std::vector<double> want = plain.outputs[k].values();
      double largest = 0;
      for (const double value : want) {
        ASSERT_FALSE(std::isnan(value));
        largest = std::max(largest, std::abs(value));
      }
      const DType dtype = got.layout().dtype;
      const double error = is_floating(dtype) ? roundings * epsilon(dtype) * largest : 0;
      ASSERT_TRUE(error == 0 ? identical(got.values(), want) : close(got.values(), want, 0, error));
      ASSERT_TRUE(got.gaps_untouched());
    }
  }
}

// A GPU's profile follows the layout, unless the tensor is a shard.
template <class Options>
Options any_stream(Rng& rng, const Dims& shape) {
  Options options;
  options.seed = rng();
  options.offset = rng() / 4 * 4;
  options.profile = Profile::named(
      pick_of(rng, {"portable", "portable", "portable-7", "ascend-950", "cuda-3x512"}));
  if (options.profile.family() != Profile::Family::cuda && coin(rng)) return options;
  options.shard.emplace();
  for (const std::int64_t size : shape) {
    const std::int64_t origin = pick_of(rng, {0, 0, 1, 8});
    options.shard->origin.push_back(origin);
    options.shard->global_shape.push_back(origin + size + pick_of(rng, {0, 0, 3}));
  }
  return options;
}

DropoutOptions any_dropout(Rng& rng, const Dims& shape) {
  auto options = any_stream<DropoutOptions>(rng, shape);
  options.p = pick_of(rng, {0.1, 0.5});
  if (pick(rng, 0, 3) == 0) options.shared_axes = rng() % (1u << shape.size());
  return options;
}

void dropout_both_ways(Arguments& a, const Dims& shape) {
  const DropoutOptions options = any_dropout(a.rng, shape);
  const DType dtype = pick_floating(a.rng);
  const ConstView input = a.input(dtype, shape, 1, 2);
  const auto mask = a.mask(dropout_mask_bytes(shape, options));
  on::dropout(input, a.output(dtype, shape), mask, options);
  const View out = a.output(dtype, shape);
  switch (pick(a.rng, 0, 3)) {
    case 0:
      return on::dropout(input, out, options);
    case 1:
      return on::dropout_backward(input, mask, out, options);
    case 2:
      return on::dropout_backward(input, Layout(input), out, options);
    default:
      on::dropout_add(input, {a.input(dtype, shape, 1, 2), a.input(dtype, shape, 1, 2)}, out,
                      options);
  }
}

TEST_P(Layouts, Dropout) {
  expect_layouts_not_to_matter(400, 0, [](Arguments& a) {
    dropout_both_ways(a, any_edge_shape(a.rng, most_elements(a.rng)));
  });
}

TEST_P(Layouts, DropoutWhoseLastBoxIsOneWide) {
  for (const Dims& shape : {Dims{129, 32, 3}, Dims{257, 25, 4, 2}, Dims{513, 7, 3, 2}}) {
    expect_layouts_not_to_matter(12, 0, [&](Arguments& a) { dropout_both_ways(a, shape); });
  }
}

TEST_P(Layouts, Distributions) {
  expect_layouts_not_to_matter(300, 0, [](Arguments& a) {
    const Dims shape = any_edge_shape(a.rng, most_elements(a.rng));
    const auto options = any_stream<RandomOptions>(a.rng, shape);
    const View out = a.output(pick_floating(a.rng), shape);
    switch (pick(a.rng, 0, 4)) {
      case 0:
        return on::uniform(out, -1, 3, options);
      case 1:
        return on::normal(out, 1, 2, options);
      case 2:
        return on::randint(out, -5, 200, options);
      case 3:
        return on::bernoulli(out, 0.3, options);
      default:
        on::bernoulli(out, a.input(pick_floating(a.rng), shape, 0, 1), options);
    }
  });
}

TEST_P(Layouts, PhiloxAndCopy) {
  expect_layouts_not_to_matter(100, 0, [](Arguments& a) {
    const Dims shape = any_edge_shape(a.rng, most_elements(a.rng));
    on::philox(a.output(DType::u32, shape));
    const DType dtype = pick_of(a.rng, {DType::u8, DType::bf16, DType::f32, DType::i64});
    ConstView from = a.input(dtype, shape, 0, 200);
    View to = a.output(dtype, shape);
    std::optional<Cuda> cuda;
    Staging(from, to).run(cuda, [&] { cuda ? copy(from, to, *cuda) : copy(from, to); });
  });
}

// Logits and their targets.
struct Batch {
  explicit Batch(Arguments& a)
      : shape(any_edge_shape(a.rng, most_elements(a.rng) / 2)),
        axis(static_cast<int>(pick(a.rng, 0, shape.size() - 1))),
        rows(shape.without(axis)),
        dtype(pick_floating(a.rng)),
        logits(a.input(dtype, shape, -4, 4)),
        target(a.input(DType::i64, rows, 0, static_cast<double>(shape[axis]))) {}

  Dims shape;
  int axis;
  Dims rows;
  DType dtype;
  ConstView logits, target;
};

TEST_P(Layouts, CrossEntropy) {
  expect_layouts_not_to_matter(200, 8, [](Arguments& a) {
    const Batch b(a);
    CrossEntropyOptions options{.reduction = Reduction::none, .class_axis = b.axis};
    options.ignore_index = b.shape[b.axis] > 2 ? 1 : -100;
    if (coin(a.rng)) options.weight = a.input(b.dtype, {b.shape[b.axis]}, 0.5, 2);
    if (coin(a.rng)) options.label_smoothing = 0.1;
    if (pick(a.rng, 0, 3) == 0) options.softcap = 3;
    const ConstView target = pick(a.rng, 0, 3) == 0 ? a.input(b.dtype, b.shape, 0, 1) : b.target;
    const DType wide = b.dtype == DType::f64 ? DType::f64 : DType::f32;
    CrossEntropyOutputs out{.loss = a.output(wide, b.rows), .lse = a.output(b.dtype, b.rows)};
    if (coin(a.rng)) out.log_probs = a.output(b.dtype, b.shape);
    if (coin(a.rng)) out.grad = a.output(b.dtype, b.shape);
    on::cross_entropy(b.logits, target, out, options);
    const CrossEntropyUpstream upstream{a.input(b.dtype, b.rows, 0.5, 1)};
    on::cross_entropy_backward(b.logits, target, upstream, a.output(b.dtype, b.shape), options);
  });
}

TEST_P(Layouts, TokenStats) {
  expect_layouts_not_to_matter(100, 8, [](Arguments& a) {
    const Batch b(a);
    const TokenStatsOptions options{.class_axis = b.axis};
    const auto each_row = [&] { return a.output(b.dtype, b.rows); };
    on::token_stats(b.logits, b.target,
                    {each_row(), each_row(), each_row(), a.output(DType::i64, b.rows)}, options);
    const auto arriving = [&] { return a.input(b.dtype, b.rows, 0.5, 1); };
    const TokenStatsUpstream upstream{arriving(), arriving(), arriving()};
    on::token_stats_backward(b.logits, b.target, upstream, a.output(b.dtype, b.shape), options);
  });
}

TEST_P(Layouts, LinearCrossEntropy) {
  expect_layouts_not_to_matter(40, 8, [](Arguments& a) {
    const Dims shape = any_edge_shape(a.rng, 512);
    const Dims rows = shape.without(shape.size() - 1);
    const std::int64_t classes = pick_of(a.rng, {2, 17, 255, 257});
    const Dims weight{classes, shape[shape.size() - 1]};
    const DType dtype = pick_floating(a.rng);
    const LinearLogits logits{.input = a.input(dtype, shape, -1, 1),
                              .weight = a.input(dtype, weight, -1, 1),
                              .bias = a.input(dtype, {classes}, -1, 1),
                              .multiply = any_multiply(a.rng),
                              .memory_budget = pick_of(a.rng, {1 << 16, 1 << 24})};
    const ConstView target = a.input(DType::i64, rows, 0, static_cast<double>(classes));
    const View loss = a.output(dtype, rows);
    const LinearGradients grad{a.output(dtype, shape), a.output(dtype, weight),
                               a.output(dtype, {classes})};
    on::linear_cross_entropy(logits, target, {.loss = loss, .grad = grad},
                             {.reduction = Reduction::none});
  });
}

}  // namespace
}  // namespace samedice::test
