#include "conformance/linear_cross_entropy.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

#include "support/expect.h"
#include "support/reference_loss.h"
#include "support/tensor.h"

namespace samedice::test {
namespace {

using std::int64_t;
using Values = std::vector<double>;

Tensor random_tensor(DType dtype, const Dims& shape, Rng& rng, double low = -1, double high = 1) {
  Tensor tensor = coin(rng) ? Tensor(dtype, shape) : Tensor::any_layout(dtype, shape, rng);
  tensor.fill([&](int64_t) { return pick_real(rng, low, high); });
  return tensor;
}

// Within one rounding to the tensor's type, plus `noise` relative to the largest value, plus
// `absolute`.
testing::AssertionResult holds(const Tensor& tensor, const Values& want, double noise,
                               double absolute = 0) {
  if (!tensor.gaps_untouched()) return testing::AssertionFailure() << "wrote outside the tensor";
  double scale = 1;
  for (const double value : want) {
    if (std::isfinite(value)) scale = std::max(scale, std::abs(value));
  }
  const DType dtype = tensor.layout().dtype;
  return close(tensor.values(), want, epsilon(dtype),
               (noise + (dtype == DType::f16 ? 1e-7 : 0)) * scale + absolute);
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
        weight(random_tensor(coin(rng) ? input.layout().dtype : pick_floating(rng),
                             {columns, width}, rng)),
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
    const DType dtype = input.layout().dtype;
    const bool wide_bias = logits.bias && bias.layout().dtype == DType::f64;
    if (on_gpu() && size_of(dtype) == 2 && weight.layout().dtype == dtype && !wide_bias) {
      rounding = epsilon(dtype) / 2;
    }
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
    Values dh_terms(dh.size() + 1), dw_terms(dw.size() + 1);
    const Values h = input.values(), w = weight.values();
    for (int64_t i = 0; i < std::ssize(of_logits); ++i) {
      const int64_t row = place(i / classes), c = i % classes;
      db[c] += of_logits[i];
      for (int64_t k = 0; k < width; ++k) {
        dh[row * width + k] += of_logits[i] * w[c * width + k];
        dw[c * width + k] += of_logits[i] * h[row * width + k];
        dh_terms[row * width + k] += std::abs(of_logits[i] * w[c * width + k]);
        dw_terms[c * width + k] += std::abs(of_logits[i] * h[row * width + k]);
      }
    }
    const auto expect = [&](bool asked, const Tensor& got, const Values& want,
                            const Values& terms) {
      const double rounded = rounding * *std::max_element(terms.begin(), terms.end());
      EXPECT_TRUE(asked ? holds(got, want, noise, rounded)
                        : testing::AssertionResult(got.untouched()));
    };
    expect(grad.input.has_value(), grad_input, dh, dh_terms);
    expect(grad.weight.has_value(), grad_weight, dw, dw_terms);
    expect(grad.bias.has_value(), grad_bias, db, {0});
  }

  int64_t batch, length, width, columns, classes, shift, used;
  Tensor input, weight, bias, target, grad_input, grad_weight, grad_bias;
  LinearLogits logits;
  LinearGradients grad;
  double noise;
  double rounding = 0;  // of the logits' gradient, where products are in 16 bits
};

SAMEDICE_CONFORMANCE_SUITE(LinearCrossEntropy);

TEST_P(LinearCrossEntropy, MatchesTheReference) {
  for (int seed = 0; seed < (on_gpu() ? 120 : 300) && !HasFailure(); ++seed) {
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
    on::linear_cross_entropy(layer.logits, layer.target.view(),
                             {loss.view(), z_loss.view(), apart ? LinearGradients{} : layer.grad},
                             options);
    if (apart) {
      const Tensor upstream = random_tensor(pick_floating(rng), shape, rng);
      const Tensor z_upstream = random_tensor(pick_floating(rng), shape, rng);
      problem.upstream = upstream.values();
      problem.z_upstream = z_upstream.values();
      on::linear_cross_entropy_backward(layer.logits, layer.target.view(),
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
  for (int seed = 0; seed < (on_gpu() ? 40 : 100) && !HasFailure(); ++seed) {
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
    on::linear_token_stats(layer.logits, layer.target.view(), outputs(got), options);
    on::linear_token_stats_backward(layer.logits, layer.target.view(), arriving, layer.grad,
                                    options);
    for (int k = 0; k < 3; ++k) EXPECT_TRUE(holds(got[k], want[k].values(), layer.noise));
    EXPECT_TRUE(identical(got[3].values(), want[3].values()));
    layer.expect_gradients(x.values());
  }
}

TEST_P(LinearCrossEntropy, SlicesMergeToTheWholeVocabulary) {
  Rng rng(0);
  // The logits are [0, 1, 2, 3]. The last slice is all padding.
  const float h[] = {1}, w[] = {0, 1, 2, 3, NAN};
  const int64_t label[] = {3};
  const ConstView target(label, {1});
  const int64_t cuts[] = {0, 3, 4, 5};
  const auto logits = [&](int k) {
    return LinearLogits{
        {h, {1, 1}}, {w + cuts[k], {cuts[k + 1] - cuts[k], 1}}, {}, any_multiply(rng)};
  };
  const auto options = [&](int k) {
    return CrossEntropyOptions{.label_smoothing = 0.1, .slice = ClassSlice{cuts[k], 4}};
  };
  RowSummary whole[1], stats[1];
  for (int k = 0; k < 3; ++k) {
    RowSummary part[1];
    on::linear_cross_entropy_summarize(logits(k), target, part, options(k));
    whole[0] = merge(whole[0], part[0]);
    on::linear_token_stats_summarize(logits(k), target, part, {.slice = options(k).slice});
    stats[0] = merge(stats[0], part[0]);
  }
  EXPECT_NEAR(cross_entropy_from_summaries(whole, target, 4, {}, options(0)).loss, 0.590190, 1e-6);
  EXPECT_EQ(stats[0].argmax, 3);

  Values dw(5, NAN);
  double dh = 0;
  for (int k = 0; k < 3; ++k) {
    double part = NAN;
    const LinearGradients grad{View(&part, {1, 1}), View(&dw[cuts[k]], logits(k).weight.shape)};
    on::linear_cross_entropy_backward(logits(k), target, {}, grad, options(k), whole);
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
        logits{input.view(), weight.view(), {}, any_multiply(rng)} {}

  Rng rng{0};
  Tensor input, weight, target, grad;
  Tensor loss{DType::f64, {}};
  LinearLogits logits;
  LinearCrossEntropyOutputs outputs{.loss = loss.view(), .grad = {.weight = grad.view()}};
};

TEST_P(LinearCrossEntropy, ChunksAreAddedUpInF32) {
  // Chunks of 8 and of 3 rows.
  const int64_t rows = on_gpu() ? 768 : 8192;
  TwoClasses c(DType::bf16, rows);
  c.logits.memory_budget = on_gpu() ? 320 : 128;
  on::linear_cross_entropy(c.logits, c.target.view(), c.outputs, {.reduction = Reduction::sum});
  const double half = static_cast<double>(rows) / 2;
  EXPECT_TRUE(identical(c.grad.values(), {-half, half}));
}

TEST_P(LinearCrossEntropy, ChunksFitTheBudgetAndSkipNeedlessWork) {
  for (const DType dtype : {DType::f32, DType::bf16, DType::f16}) {
    TwoClasses c(dtype, 64);
    for (int64_t row = 0; row < 64; row += 2) c.target.set(row, -100);
    int64_t work = 0;
    c.logits.memory_budget = on_gpu() ? 1000 : 160;
    c.logits.multiply = [&, multiply = c.logits.multiply](const MatrixProduct& p) {
      work += p.m * p.n * p.k;
      EXPECT_LE(4 * p.m * p.n, c.logits.memory_budget);
      EXPECT_TRUE(p.dtype == (on_gpu() ? dtype : DType::f32));
      multiply(p);
    };
    const int64_t product = on_gpu() ? 64 * 2 : 32 * 2;
    on::linear_cross_entropy(c.logits, c.target.view(), {.loss = c.loss.view()});
    EXPECT_NEAR(c.loss.at(0), std::log(2), 1e-6);
    EXPECT_EQ(work, product);
    on::linear_cross_entropy(c.logits, c.target.view(), c.outputs);
    EXPECT_EQ(work, 3 * product);
    EXPECT_TRUE(close(c.grad.values(), {-0.5, 0.5}, 0, 1e-6));
  }
}

TEST_P(LinearCrossEntropy, NothingOfAnIgnoredRowLeaks) {
  for (const DType dtype : floating_types) {
    TwoClasses c(dtype, 3);
    c.target.set(1, -100);
    c.input.set(1, NAN);
    const Tensor upstream = Tensor::of(DType::f32, {3}, {1, NAN, 3});
    Tensor of_input(dtype, {3, 1});
    const auto backward = [&] {
      on::linear_cross_entropy_backward(c.logits, c.target.view(), {upstream.view()},
                                        {of_input.view(), c.grad.view()},
                                        {.reduction = Reduction::none});
    };
    backward();
    EXPECT_TRUE(close(c.grad.values(), {-2, 2}, 0, 0));
    EXPECT_TRUE(close(of_input.values(), {0, 0, 0}, 0, 0));
    c.weight.set(1, NAN);
    backward();
    EXPECT_TRUE(close(of_input.values(), {NAN, 0, NAN}, 0, 0));
  }
}

// A mean over many rows makes the logits' gradient far smaller than f16 can hold, and a scaled loss
// far larger.
TEST_P(LinearCrossEntropy, HalfPrecisionProductsKeepGradientsOfAnySize) {
  for (const double unit : {0x1p-50, 0x1p30}) {
    Rng rng(0);
    const Values sizes{0, unit, 1024 * unit, 32 * unit};
    const Tensor upstream = Tensor::of(DType::f64, {4}, sizes);
    const Tensor input = Tensor::of(DType::f16, {4, 2}, {1, 0, 1, 0, 1, 0, 1, 0});
    const Tensor weight = Tensor::of(DType::f16, {2, 2}, {0, 1, 0, -1});
    const Tensor target = Tensor::of(DType::u8, {4}, Values(4, 0));
    Tensor of_input(DType::f32, {4, 2}), of_weight(DType::f32, {2, 2});
    for (const int64_t budget : {1, 1 << 20}) {
      on::linear_cross_entropy_backward(
          {input.view(), weight.view(), {}, any_multiply(rng), 0, budget}, target.view(),
          {upstream.view()}, {of_input.view(), of_weight.view()}, {.reduction = Reduction::none});
      EXPECT_TRUE(close(of_weight.values(), {-528.5 * unit, 0, 528.5 * unit, 0}, 1e-6, 0));
      EXPECT_TRUE(
          close(of_input.values(), {0, 0, 0, -sizes[1], 0, -sizes[2], 0, -sizes[3]}, 1e-6, 0));
    }
  }
}

TEST_P(LinearCrossEntropy, APieceOfABatchDividesByTheWholesTotals) {
  const TargetTotals whole{8, 8};
  for (const bool in_device_memory : {false, on_gpu()}) {
    TwoClasses c(DType::f32, 2);
    CrossEntropyOptions options;
    in_device_memory ? void(options.device_totals = &whole) : void(options.totals = whole);
    on::linear_cross_entropy(c.logits, c.target.view(), c.outputs, options);
    EXPECT_NEAR(c.loss.at(0), std::log(2) / 4, 1e-6);
    EXPECT_TRUE(close(c.grad.values(), {-0.125, 0.125}, 0, 1e-6));
  }
}

TEST_P(LinearCrossEntropy, ErrorsNameTheArgumentAndWriteNothing) {
  using Spoil = std::function<void(TwoClasses&, CrossEntropyOptions&)>;
  const auto refused = [](const Spoil& spoil, Error::Kind kind, const char* mention) {
    TwoClasses c(DType::f32, 3);
    CrossEntropyOptions options;
    spoil(c, options);
    // Caught inside, so that a GPU's memory is brought back and seen to be untouched.
    ConstView target = c.target.view();
    const auto call = [&] { linear_cross_entropy(c.logits, target, c.outputs, options); };
    on::fused(
        [&] {
          EXPECT_TRUE(refuses(call, kind, {"linear_cross_entropy: ", mention}));
        },
        c.logits, target, c.outputs.grad, options, c.outputs.loss);
    EXPECT_TRUE(c.grad.untouched() && c.loss.untouched());
  };
  using Kind = Error::Kind;
  if (!on_gpu()) {
    refused([](auto& c, auto&) { c.target.set(2, 2); }, Kind::index, "target is 2 in row 2");
    refused([](auto& c, auto&) { c.target.set(0, -1); }, Kind::index, "target is -1");
  }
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
  refused([](auto&, auto& o) { o.logit_scale = 0; }, Kind::value, "logit_scale is 0");
  refused([](auto& c, auto& o) { o.weight = c.input.view(); }, Kind::value,
          "weight has shape [3, 1]");
  refused([](auto&, auto& o) { o.class_axis = 0; }, Kind::value, "class_axis is 0");
  refused([](auto&, auto& o) { o.slice = {0, 3}; }, Kind::value, "covers 2 of 3");
}

TEST_P(LinearCrossEntropy, TheWorkspaceHasItsOwnSize) {
  TwoClasses c(DType::bf16, 3);
  ConstView target = c.target.view();
  const int64_t bytes = cuda_workspace_bytes(c.logits, target, c.outputs.grad);
  EXPECT_LT(cuda_workspace_bytes(c.logits, target), bytes);
  if (!on_gpu()) return;
  CrossEntropyOptions options;
  const auto call = [&] {
    options.cuda->workspace = options.cuda->workspace.first(bytes - 1);
    linear_cross_entropy(c.logits, target, c.outputs, options);
  };
  on::fused([&] { EXPECT_TRUE(refuses(call, Error::Kind::value, {"cuda.workspace has"})); },
            c.logits, target, c.outputs.grad, options, c.outputs.loss);
  EXPECT_TRUE(c.grad.untouched());
}

TEST_P(LinearCrossEntropy, ABadTargetCanBeNanAndACheckCanBeAll) {
  for (const DType dtype : {DType::f32, DType::f16}) {
    TwoClasses c(dtype, 3);
    c.logits.memory_budget = 1;
    c.target.set(1, 7);
    on::linear_cross_entropy(c.logits, c.target.view(), c.outputs, {.check_only = true});
    EXPECT_TRUE(c.grad.untouched());
    int64_t counted = -1;
    CrossEntropyOptions options{.bad_target_is_nan = true};
    if (on_gpu()) options.cuda = {.bad_targets = &counted};
    c.loss.set(0, 0);
    c.grad.set(0, 0);
    const CrossEntropyResult result =
        on::linear_cross_entropy(c.logits, c.target.view(), c.outputs, options);
    EXPECT_EQ(on_gpu() ? counted : result.bad_targets, 1);
    EXPECT_TRUE(identical({result.loss, c.loss.at(0), c.grad.at(0)}, {NAN, NAN, NAN}));
    if (!on_gpu()) continue;

    // The count is of all chunks, also where no mean needs the targets' totals.
    c.target.set(0, -1);
    on::linear_token_stats_backward(c.logits, c.target.view(), {}, c.outputs.grad,
                                    {.cuda = options.cuda});
    EXPECT_EQ(counted, 2);
    const Tensor shares = Tensor::of(DType::f32, {3, 2}, Values(6, 0.5));
    on::linear_cross_entropy_backward(c.logits, shares.view(), {}, c.outputs.grad, options);
    EXPECT_EQ(counted, 0);
  }
}

TEST_P(LinearCrossEntropy, TheCallbacksExceptionComesThrough) {
  TwoClasses c(DType::f32, 3);
  c.logits.multiply = [](const MatrixProduct&) { throw Error(Error::Kind::device, "its own"); };
  EXPECT_TRUE(refuses([&] { on::linear_cross_entropy(c.logits, c.target.view(), {}); },
                      Error::Kind::device, {"its own"}));
}

}  // namespace
}  // namespace samedice::test
