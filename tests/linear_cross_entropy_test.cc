#include "samedice/linear_cross_entropy.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <stdexcept>
#include <vector>

#include "support/expect.h"
#include "support/reference_loss.h"
#include "support/tensor.h"

#ifdef SAMEDICE_TEST_CBLAS
#include "samedice/cblas_multiply.h"
#endif

namespace samedice::test {
namespace {

using std::int64_t;
using Values = std::vector<double>;

template <class Real>
void multiply_as(const MatrixProduct& p) {
  const auto* a = static_cast<const Real*>(p.a);
  const auto* b = static_cast<const Real*>(p.b);
  for (int64_t i = 0; i < p.m; ++i) {
    for (int64_t j = 0; j < p.n; ++j) {
      Real& c = static_cast<Real*>(p.c)[i * p.ldc + j];
      double sum = p.accumulate ? c : 0;
      for (int64_t k = 0; k < p.k; ++k) {
        sum += double{a[p.transpose_a ? k * p.lda + i : i * p.lda + k]} *
               b[p.transpose_b ? j * p.ldb + k : k * p.ldb + j];
      }
      c = static_cast<Real>(sum);
    }
  }
}

// Holds the library to what a BLAS demands.
void plain_multiply(const MatrixProduct& p) {
  ASSERT_GE(std::min({p.m, p.n, p.k}), 1);
  ASSERT_GE(p.lda, p.transpose_a ? p.m : p.k);
  ASSERT_GE(p.ldb, p.transpose_b ? p.k : p.n);
  ASSERT_GE(p.ldc, p.n);
  p.dtype == DType::f64 ? multiply_as<double>(p) : multiply_as<float>(p);
}

MatrixMultiply any_multiply([[maybe_unused]] Rng& rng) {
#ifdef SAMEDICE_TEST_CBLAS
  if (coin(rng)) return cblas_multiply;
#endif
  return plain_multiply;
}

Tensor random_tensor(DType dtype, const Dims& shape, Rng& rng, double low = -1, double high = 1) {
  Tensor tensor = coin(rng) ? Tensor(dtype, shape) : Tensor::any_layout(dtype, shape, rng);
  tensor.fill([&](int64_t) { return pick_real(rng, low, high); });
  return tensor;
}

// Within one rounding to the tensor's type, plus `noise` relative to the largest value.
testing::AssertionResult holds(const Tensor& tensor, const Values& want, double noise) {
  if (!tensor.gaps_untouched()) return testing::AssertionFailure() << "wrote outside the tensor";
  double scale = 1;
  for (const double value : want) {
    if (std::isfinite(value)) scale = std::max(scale, std::abs(value));
  }
  const DType dtype = tensor.layout().dtype;
  return close(tensor.values(), want, epsilon(dtype),
               (noise + (dtype == DType::f16 ? 1e-7 : 0)) * scale);
}

// A random layer of [batch, length, width] by [columns, width], in any types and layouts.
struct Layer {
  explicit Layer(Rng& rng)
      : batch(pick(rng, 1, 3)),
        length(pick(rng, 0, 6)),
        width(pick_of<int64_t>(rng, {0, 1, 5, 9})),
        columns(pick_of<int64_t>(rng, {1, 2, 17, 300, 1030})),
        classes(coin(rng) ? columns : pick(rng, 1, columns)),
        shift(pick_of<int64_t>(rng, {0, 0, 1, 2})),
        used(std::max<int64_t>(length - shift, 0)),
        input(random_tensor(pick_floating(rng), {batch, length, width}, rng)),
        weight(random_tensor(pick_floating(rng), {columns, width}, rng)),
        bias(random_tensor(pick_floating(rng), {columns}, rng)),
        target(Tensor::any_layout(pick_of(rng, {DType::i64, DType::i32}), {batch, length}, rng)),
        grad_input(blank_like(input, rng)),
        grad_weight(blank_like(weight, rng)),
        grad_bias(blank_like(bias, rng)) {
    for (int64_t i = classes * width; i < weight.size(); ++i) weight.set(i, NAN);
    target.fill([&](int64_t) {
      return static_cast<double>(pick(rng, 0, 3) == 0 ? -100 : pick(rng, 0, classes - 1));
    });
    logits = {input.view(),      weight.view(), {},
              any_multiply(rng), shift,         pick_of<int64_t>(rng, {1, 10'000, 1 << 27})};
    if (coin(rng)) logits.bias = bias.view();
    const bool wide = input.layout().dtype == DType::f64 || weight.layout().dtype == DType::f64;
    noise = wide ? 1e-12 : 2e-5;
    if (coin(rng)) grad.input = grad_input.view();
    if (coin(rng)) grad.weight = grad_weight.view();
    if (logits.bias && coin(rng)) grad.bias = grad_bias.view();
  }

  static Tensor blank_like(const Tensor& tensor, Rng& rng) {
    const Dims& shape = tensor.layout().shape;
    if (coin(rng)) return {tensor.layout().dtype, shape};
    return Tensor::any_layout(pick_floating(rng), shape, rng);
  }

  int64_t rows() const { return batch * used; }
  int64_t place(int64_t row) const { return row / used * length + row % used; }

  Values stored_logits() const {
    Values x(rows() * classes);
    const Values h = input.values(), w = weight.values();
    for (int64_t i = 0; i < std::ssize(x); ++i) {
      const int64_t row = place(i / classes), c = i % classes;
      x[i] = logits.bias ? bias.at(c) : 0;
      for (int64_t k = 0; k < width; ++k) x[i] += h[row * width + k] * w[c * width + k];
    }
    return x;
  }

  Values shifted_targets() const {
    Values targets(rows());
    for (int64_t row = 0; row < rows(); ++row) targets[row] = target.at(place(row) + shift);
    return targets;
  }

  void expect_gradients(const Values& of_logits) const {
    Values dh(input.size()), dw(weight.size()), db(columns);
    const Values h = input.values(), w = weight.values();
    for (int64_t i = 0; i < std::ssize(of_logits); ++i) {
      const int64_t row = place(i / classes), c = i % classes;
      db[c] += of_logits[i];
      for (int64_t k = 0; k < width; ++k) {
        dh[row * width + k] += of_logits[i] * w[c * width + k];
        dw[c * width + k] += of_logits[i] * h[row * width + k];
      }
    }
    const auto expect = [&](bool asked, const Tensor& got, const Values& want) {
      EXPECT_TRUE(asked ? holds(got, want, noise) : testing::AssertionResult(got.untouched()));
    };
    expect(grad.input.has_value(), grad_input, dh);
    expect(grad.weight.has_value(), grad_weight, dw);
    expect(grad.bias.has_value(), grad_bias, db);
  }

  int64_t batch, length, width, columns, classes, shift, used;
  Tensor input, weight, bias, target, grad_input, grad_weight, grad_bias;
  LinearLogits logits;
  LinearGradients grad;
  double noise;
};

SAMEDICE_ISA_SUITE(LinearCrossEntropy);

TEST_P(LinearCrossEntropy, MatchesTheReference) {
  for (int seed = 0; seed < 300 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Rng rng(seed);
    Layer layer(rng);
    LossProblem problem;
    problem.rows = layer.rows();
    problem.classes = layer.classes;
    problem.logits = layer.stored_logits();
    problem.options = {
        .reduction = pick_of(rng, {Reduction::mean, Reduction::sum, Reduction::none}),
        .label_smoothing = pick_of(rng, {0.0, 0.1}),
        .z_loss = pick_of(rng, {0.0, 0.01}),
        .logit_scale = pick_of(rng, {1.0, 0.6})};
    if (coin(rng)) problem.options.softcap = 2;
    if (pick(rng, 0, 3) == 0) problem.options.divisor = 5;
    CrossEntropyOptions options = problem.options;
    if (layer.classes < layer.columns) options.slice = {0, layer.classes};
    const Tensor weight = random_tensor(pick_floating(rng), {layer.classes}, rng, 0.5, 2);
    if (coin(rng)) {
      options.weight = weight.view();
      problem.weights = weight.values();
    }
    if (pick(rng, 0, 3) > 0) {
      problem.targets = layer.shifted_targets();
    } else {
      layer.target = random_tensor(DType::f32, {layer.batch, layer.length, layer.columns}, rng, 0,
                                   2.0 / static_cast<double>(layer.classes));
      for (int64_t i = 0; i < layer.rows() * layer.classes; ++i) {
        const int64_t row = layer.place(i / layer.classes) + layer.shift;
        problem.probabilities.push_back(layer.target.at(row * layer.columns + i % layer.classes));
      }
    }

    const Dims shape =
        options.reduction == Reduction::none ? Dims{layer.batch, layer.used} : Dims{};
    Tensor loss = Tensor::any_layout(pick_floating(rng), shape, rng);
    Tensor z_loss = Tensor::any_layout(pick_floating(rng), shape, rng);
    const bool apart = coin(rng);
    linear_cross_entropy(layer.logits, layer.target.view(),
                         {loss.view(), z_loss.view(), apart ? LinearGradients{} : layer.grad},
                         options);
    if (apart) {
      const Tensor upstream = random_tensor(pick_floating(rng), shape, rng);
      const Tensor z_upstream = random_tensor(pick_floating(rng), shape, rng);
      problem.upstream = upstream.values();
      problem.z_upstream = z_upstream.values();
      linear_cross_entropy_backward(layer.logits, layer.target.view(),
                                    {upstream.view(), z_upstream.view()}, layer.grad, options);
    }
    const LossAnswer want = reference_loss(problem);
    EXPECT_TRUE(holds(loss, want.loss, layer.noise));
    EXPECT_TRUE(holds(z_loss, want.z_loss, layer.noise));
    layer.expect_gradients(want.grad);
  }
}

// Against the unfused operator in f64, which has its own reference.
TEST_P(LinearCrossEntropy, TokenStatsMatchThoseOfStoredLogits) {
  for (int seed = 0; seed < 100 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Rng rng(seed);
    Layer layer(rng);
    const Dims rows{layer.batch, layer.used};
    Tensor x =
        Tensor::of(DType::f64, {layer.batch, layer.used, layer.classes}, layer.stored_logits());
    const Tensor target = Tensor::of(DType::i64, rows, layer.shifted_targets());
    std::vector<Tensor> got, want, upstream;
    for (const DType dtype : {DType::f64, DType::f32, DType::f64, DType::i64}) {
      got.push_back(Tensor::any_layout(dtype, rows, rng));
      want.emplace_back(dtype, rows);
      upstream.push_back(random_tensor(DType::f32, rows, rng));
    }
    const auto outputs = [](std::vector<Tensor>& t) {
      return TokenStatsOutputs{t[0].view(), t[1].view(), t[2].view(), t[3].view()};
    };
    const TokenStatsUpstream arriving{upstream[0].view(), upstream[1].view(), upstream[2].view()};
    TokenStatsOptions options{.logit_scale = 1.5};
    if (coin(rng)) options.softcap = 8;
    token_stats(x.view(), target.view(), outputs(want), options);
    token_stats_backward(x.view(), target.view(), arriving, x.view(), options);

    options.slice = {0, layer.classes};
    linear_token_stats(layer.logits, layer.target.view(), outputs(got), options);
    linear_token_stats_backward(layer.logits, layer.target.view(), arriving, layer.grad, options);
    for (int k = 0; k < 3; ++k) EXPECT_TRUE(holds(got[k], want[k].values(), layer.noise));
    EXPECT_TRUE(identical(got[3].values(), want[3].values()));
    layer.expect_gradients(x.values());
  }
}

TEST(LinearSlices, MergeToTheWholeVocabulary) {
  // The logits are [0, 1, 2, 3]. The last slice is all padding.
  const float h[] = {1}, w[] = {0, 1, 2, 3, NAN};
  const int64_t label[] = {3};
  const ConstView target(label, {1});
  const int64_t cuts[] = {0, 3, 4, 5};
  const auto logits = [&](int k) {
    return LinearLogits{{h, {1, 1}}, {w + cuts[k], {cuts[k + 1] - cuts[k], 1}}, {}, plain_multiply};
  };
  const auto options = [&](int k) {
    return CrossEntropyOptions{.label_smoothing = 0.1, .slice = ClassSlice{cuts[k], 4}};
  };
  RowSummary whole[1], stats[1];
  for (int k = 0; k < 3; ++k) {
    RowSummary part[1];
    linear_cross_entropy_summarize(logits(k), target, part, options(k));
    whole[0] = merge(whole[0], part[0]);
    linear_token_stats_summarize(logits(k), target, part, {.slice = options(k).slice});
    stats[0] = merge(stats[0], part[0]);
  }
  EXPECT_NEAR(cross_entropy_from_summaries(whole, target, 4, {}, options(0)).loss, 0.590190, 1e-6);
  EXPECT_EQ(stats[0].argmax, 3);

  Values dw(5, NAN);
  double dh = 0;
  for (int k = 0; k < 3; ++k) {
    double part = NAN;
    const LinearGradients grad{View(&part, {1, 1}), View(&dw[cuts[k]], logits(k).weight.shape)};
    linear_cross_entropy_backward(logits(k), target, {}, grad, options(k), whole);
    dh += part;
  }
  EXPECT_TRUE(close(dw, {0.007059, 0.062144, 0.211883, -0.281086, 0}, 0, 1e-6));
  EXPECT_NEAR(dh, dw[1] + 2 * dw[2] + 3 * dw[3], 1e-6);
}

// Rows of ones with target 0, and a weight of zeros for two classes.
struct TwoClasses {
  TwoClasses(DType dtype, int64_t rows)
      : input(Tensor::of(dtype, {rows, 1}, Values(rows, 1))),
        weight(Tensor::of(dtype, {2, 1}, {0, 0})),
        target(Tensor::of(DType::i64, {rows}, Values(rows, 0))),
        grad(dtype, {2, 1}),
        logits{input.view(), weight.view(), {}, plain_multiply} {}

  Tensor input, weight, target, grad;
  LinearLogits logits;
  LinearCrossEntropyOutputs outputs{.grad = {.weight = grad.view()}};
};

TEST(LinearChunks, AreAddedUpInF32) {
  TwoClasses c(DType::bf16, 8192);
  c.logits.memory_budget = 128;
  linear_cross_entropy(c.logits, c.target.view(), c.outputs, {.reduction = Reduction::sum});
  EXPECT_TRUE(identical(c.grad.values(), {-4096, 4096}));
}

TEST(LinearChunks, FitTheBudgetAndSkipNeedlessWork) {
  TwoClasses c(DType::f32, 100);
  for (int64_t row = 0; row < 100; row += 2) {
    c.target.set(row, -100);
    c.input.set(row, NAN);
  }
  int64_t work = 0;
  c.logits.memory_budget = 160;
  c.logits.multiply = [&](const MatrixProduct& p) {
    work += p.m * p.n * p.k;
    EXPECT_LE(4 * p.m * p.n, c.logits.memory_budget);
    plain_multiply(p);
  };
  EXPECT_NEAR(linear_cross_entropy(c.logits, c.target.view()).loss, std::log(2), 1e-6);
  EXPECT_EQ(work, 50 * 2);
  linear_cross_entropy(c.logits, c.target.view(), c.outputs);
  EXPECT_EQ(work, 3 * 50 * 2);
  EXPECT_TRUE(close(c.grad.values(), {-0.5, 0.5}, 0, 1e-6));
}

TEST(LinearErrors, NameTheArgumentAndWriteNothing) {
  const auto refused = [](const auto& spoil, Error::Kind kind, const char* mention) {
    TwoClasses c(DType::f32, 3);
    CrossEntropyOptions options;
    spoil(c, options);
    EXPECT_TRUE(
        refuses([&] { linear_cross_entropy(c.logits, c.target.view(), c.outputs, options); }, kind,
                {"linear_cross_entropy: ", mention}));
    EXPECT_TRUE(c.grad.untouched());
  };
  using Kind = Error::Kind;
  refused([](auto& c, auto&) { c.target.set(2, 2); }, Kind::index, "target is 2 in row 2");
  refused([](auto& c, auto&) { c.target.set(0, -1); }, Kind::index, "target is -1");
  refused([](auto& c, auto&) { c.logits.input.shape[0] = 2; }, Kind::value, "target has shape [3]");
  refused([](auto& c, auto&) { c.logits.weight.shape[1] = 0; }, Kind::value, "logits.weight");
  refused([](auto& c, auto&) { c.logits.input.dtype = DType::i32; }, Kind::type, "logits.input");
  refused([](auto& c, auto&) { c.logits.bias = c.weight.view(); }, Kind::value, "logits.bias");
  refused([](auto& c, auto&) { c.logits.multiply = {}; }, Kind::value, "logits.multiply");
  refused([](auto& c, auto&) { c.logits.shift = -1; }, Kind::value, "logits.shift is -1");
  refused([](auto& c, auto&) { c.logits.memory_budget = 0; }, Kind::value, "memory_budget is 0");
  refused([](auto& c, auto&) { c.outputs.grad.input = c.input.view(); }, Kind::value, "overlaps");
  refused([](auto& c, auto&) { c.outputs.grad.bias = c.grad.view(); }, Kind::value, "grad.bias");
  refused([](auto&, auto& o) { o.label_smoothing = 2; }, Kind::value, "label_smoothing is 2");
  refused([](auto&, auto& o) { o.class_axis = 0; }, Kind::value, "class_axis is 0");
  refused([](auto&, auto& o) { o.slice = {0, 3}; }, Kind::value, "covers 2 of 3");
}

TEST(LinearErrors, ABadTargetCanBeNanAndACheckCanBeAll) {
  TwoClasses c(DType::f32, 3);
  c.target.set(1, 7);
  linear_cross_entropy(c.logits, c.target.view(), c.outputs, {.check_only = true});
  EXPECT_TRUE(c.grad.untouched());
  const CrossEntropyResult result =
      linear_cross_entropy(c.logits, c.target.view(), c.outputs, {.bad_target_is_nan = true});
  EXPECT_EQ(result.bad_targets, 1);
  EXPECT_TRUE(identical({result.loss, c.grad.at(0)}, {NAN, NAN}));
}

TEST(LinearErrors, TheCallbacksExceptionComesThrough) {
  TwoClasses c(DType::f32, 3);
  c.logits.multiply = [](const MatrixProduct&) { throw std::range_error("no device"); };
  EXPECT_THROW(linear_cross_entropy(c.logits, c.target.view()), std::range_error);
}

}  // namespace
}  // namespace samedice::test
