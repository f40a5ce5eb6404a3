#include "samedice/divergence.h"

#include <algorithm>
#include <cmath>

#include "conformance/back_end.h"
#include "support/expect.h"
#include "support/tensor.h"

namespace samedice::test {
namespace {

SAMEDICE_CONFORMANCE_SUITE(Divergence);

// Without `grad` it is the forward pass.
void run(ConstView logits, ConstView teacher, View per_row, std::optional<View> grad,
         DivergenceOptions options) {
  DivergenceSlice slice = options.slice.value_or(DivergenceSlice{});
  std::optional<View> pull = options.slice ? std::optional(slice.pull) : std::nullopt;
  Staging(logits, teacher, per_row, grad, slice.student, slice.teacher, pull)
      .run(options.cuda, [&] {
        if (pull) options.slice = {slice.student, slice.teacher, *pull};
        grad ? divergence_backward(logits, teacher, per_row, *grad, options)
             : divergence(logits, teacher, per_row, options);
      });
}

using Row = std::vector<long double>;

Row transformed(const Tensor& logits, std::int64_t row, double scale, std::optional<double> cap) {
  const std::int64_t classes = logits.layout().shape[2];
  Row z(classes);
  for (std::int64_t c = 0; c < classes; ++c) {
    z[c] = logits.at(row * classes + c) * static_cast<long double>(scale);
    if (cap) z[c] = *cap * std::tanh(z[c] / *cap);
  }
  return z;
}

RowSummary summary_of(const Row& z) {
  RowSummary summary{.max = static_cast<double>(*std::max_element(z.begin(), z.end()))};
  for (const long double each : z)
    summary.sum_exp += static_cast<double>(std::exp(each - summary.max));
  return summary;
}

Row softmax(Row z) {
  const RowSummary summary = summary_of(z);
  for (long double& each : z) each = std::exp(each - summary.max) / summary.sum_exp;
  return z;
}

struct Expected {
  std::vector<double> values, gradient;
  std::vector<RowSummary> student, teacher;
};

// The textbook's sums, and the chain rule through the softmax.
Expected expected(const Tensor& logits, const Tensor& teacher, const Tensor& upstream,
                  const DivergenceOptions& o) {
  Expected e;
  const auto entropy_term = [](long double a, long double b) {
    return a > 0 ? a * logl(a / b) : 0;
  };
  for (std::int64_t r = 0; r < upstream.size(); ++r) {
    const Row z = transformed(logits, r, o.logit_scale, o.softcap);
    const Row t = transformed(teacher, r, o.teacher_logit_scale, o.teacher_softcap);
    e.student.push_back(summary_of(z)), e.teacher.push_back(summary_of(t));
    const Row p = softmax(z), q = softmax(t);
    Row by_log(p.size());
    long double value = 0, mean = 0;
    for (std::size_t c = 0; c < p.size(); ++c) {
      const long double m = (1 - o.beta) * p[c] + o.beta * q[c];
      const long double own = (o.beta == 1 ? 1 : 1 - o.beta) * entropy_term(p[c], m);
      value += o.beta == 0 ? entropy_term(q[c], m) : own + o.beta * entropy_term(q[c], m);
      mean += by_log[c] = o.beta == 0 ? -q[c] : own;
    }
    e.values.push_back(static_cast<double>(value));
    for (std::size_t c = 0; c < p.size(); ++c) {
      const long double slope = o.softcap ? 1 - std::pow(z[c] / *o.softcap, 2) : 1;
      e.gradient.push_back(
          static_cast<double>((by_log[c] - p[c] * mean) * slope * o.logit_scale * upstream.at(r)));
    }
  }
  return e;
}

TEST_P(Divergence, WholeRowsAndSlicesFollowTheFormulas) {
  Rng rng(1);
  for (int trial = 0; trial < 120; ++trial) {
    const std::int64_t classes = pick_of(rng, {1, 2, 7, 15, 16, 17, 255, 257, 1023, 1024, 2049});
    const Dims rows{pick(rng, 1, 2), pick(rng, 1, 3)}, shape{rows[0], rows[1], classes};
    const DType dtype = pick_floating(rng);
    Tensor logits = Tensor::any_layout(dtype, shape, rng);
    Tensor teacher = Tensor::any_layout(coin(rng) ? dtype : pick_floating(rng), shape, rng);
    Tensor upstream = Tensor::any_layout(DType::f32, rows, rng);
    for (Tensor* each : {&logits, &teacher}) {
      each->fill(
          [&](std::int64_t i) { return i % classes == 3 ? -HUGE_VAL : pick_real(rng, -4, 4); });
    }
    upstream.fill([&](std::int64_t) { return pick_real(rng, -1, 1); });
    DivergenceOptions options{.beta = pick_of(rng, {0.0, 1.0, 0.5, 0.1, 0.999}),
                              .logit_scale = pick_of(rng, {1.0, 0.5}),
                              .teacher_logit_scale = pick_of(rng, {1.0, 2.0})};
    if (coin(rng)) options.softcap = 3, options.teacher_softcap = 5;
    const Expected e = expected(logits, teacher, upstream, options);
    const double tolerance = dtype == DType::f64 ? 1e-13 : 2e-6;
    const double rounding = dtype == DType::bf16 ? 0x1p-8 : dtype == DType::f16 ? 0x1p-11 : 0;

    Tensor values = Tensor::any_layout(DType::f64, rows, rng);
    Tensor grad = Tensor::any_layout(dtype, shape, rng);
    run(logits.view(), teacher.view(), values.view(), {}, options);
    run(logits.view(), teacher.view(), upstream.view(), grad.view(), options);
    ASSERT_TRUE(close(values.values(), e.values, tolerance, tolerance)) << trial;
    ASSERT_TRUE(close(grad.values(), e.gradient, rounding + tolerance, tolerance)) << trial;
    ASSERT_TRUE(values.gaps_untouched() && grad.gaps_untouched());

    const std::int64_t cut = pick(rng, 0, classes);
    const auto half = [&](Tensor& tensor, int k) {
      View view = tensor.view();
      const std::int64_t skipped = k * (cut % classes) * view.strides[2] * size_of(view.dtype);
      view.data = static_cast<std::byte*>(view.data) + skipped;
      view.shape[2] = k == 0 ? cut : classes - cut;
      return view;
    };
    Tensor pull(DType::f64, rows);
    options.slice = {e.student, e.teacher, pull.view()};
    std::vector<double> sums(values.size()), pulls(values.size());
    for (int k = 0; k < 2; ++k) {
      run(half(logits, k), half(teacher, k), values.view(), {}, options);
      for (std::int64_t r = 0; r < values.size(); ++r)
        sums[r] += values.at(r), pulls[r] += pull.at(r);
    }
    pull.fill([&](std::int64_t r) { return pulls[r]; });
    for (int k = 0; k < 2; ++k) {
      run(half(logits, k), half(teacher, k), upstream.view(), half(logits, k), options);
    }
    ASSERT_TRUE(close(sums, e.values, tolerance, tolerance)) << trial;
    ASSERT_TRUE(close(logits.values(), e.gradient, rounding + tolerance, tolerance)) << trial;
  }
}

TEST_P(Divergence, RuledOutClassesAndNaN) {
  const double none = -HUGE_VAL;
  const Tensor logits = Tensor::of(DType::f32, {5, 2}, {0, none, 0, 0, 1, 2, NAN, 0, 0, 0});
  const Tensor teacher = Tensor::of(DType::f32, {5, 2}, {0, 0, 0, none, 1, 2, 0, 0, NAN, 0});
  Tensor ones = Tensor::of(DType::f32, {5}, {1, 1, 1, 1, 1});
  const double half = std::log(2), mixed = 0.75 * std::log(4.0 / 3);
  const std::pair<double, std::vector<double>> cases[] = {{0, {HUGE_VAL, half, 0, NAN, NAN}},
                                                          {1, {half, HUGE_VAL, 0, NAN, NAN}},
                                                          {0.5, {mixed, mixed, 0, NAN, NAN}}};
  for (const auto& [beta, wanted] : cases) {
    Tensor values(DType::f32, {5}), grad(DType::f32, {5, 2});
    run(logits.view(), teacher.view(), values.view(), {}, {.beta = beta});
    EXPECT_TRUE(close(values.values(), wanted, 1e-6, 0)) << beta;
    run(logits.view(), teacher.view(), ones.view(), grad.view(), {.beta = beta});
    for (int i = 0; i < 10; ++i) EXPECT_EQ(std::isfinite(grad.at(i)), i < 6) << beta << " " << i;
  }
}

TEST_P(Divergence, BadArgumentsAreRefused) {
  const Tensor logits = Tensor::of(DType::f32, {1, 2}, {1, 2}), wider(DType::f32, {1, 3});
  Tensor out(DType::f32, {1}), two(DType::f32, {2});
  const auto with = [&](const Tensor& teacher, Tensor& to, const DivergenceOptions& options) {
    return [&, options] { run(logits.view(), teacher.view(), to.view(), {}, options); };
  };
  constexpr auto value = Error::Kind::value;
  EXPECT_TRUE(refuses(with(wider, out, {}), value, {"teacher_logits has shape [1, 3]"}));
  EXPECT_TRUE(refuses(with(logits, two, {}), value, {"out has shape [2]"}));
  EXPECT_TRUE(refuses(with(logits, out, {.beta = 2}), value, {"beta is 2"}));
  EXPECT_TRUE(refuses(with(logits, out, {.teacher_softcap = 0}), value, {"teacher_softcap is 0"}));
  EXPECT_TRUE(out.untouched() && two.untouched());
}

}  // namespace
}  // namespace samedice::test
