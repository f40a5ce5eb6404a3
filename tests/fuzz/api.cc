// Fuzzes the C++ API: tensor descriptors, options and profile names.
#include <cmath>

#include "call.h"

namespace samedice::fuzz {
namespace {

Profile profile(Choices& choose) {
  static const std::vector<std::string> names = Profile::names();
  if (choose.coin()) return {};
  if (choose.sometimes()) {
    const auto count = choose.mostly<std::int64_t>(1 + choose.below(4));
    return Profile::cuda(count, choose.mostly<std::int64_t>(256 * (1 + choose.below(8))));
  }
  std::string name = choose.rarely() ? choose.text() : names[choose.below(std::ssize(names))];
  if (choose.sometimes()) name += choose.rarely() ? choose.text() : choose.coin() ? "@1.4" : "@2.6";
  return Profile::named(name);
}

void fuzz_profile_name(Call& call) {
  Choices& choose = call.choose;
  std::string name = choose.among({"", "cuda-", "cuda-132x", "h100@", "a100@2.", "NVIDIA "});
  name += choose.coin() ? choose.text() : std::to_string(choose.wild());
  call.run(nullptr, [&] {
    const Profile named = Profile::named(name);
    require(Profile::named(named.name()) == named, "a profile's name leads back to it");
  });
}

template <class Options>
Options stream_options(Call& call, const Dims& shape) {
  Choices& choose = call.choose;
  Options options;
  options.seed = choose.bytes(1);
  options.offset = choose.sometimes() ? choose.wild() : 4 * choose.below(4);
  options.profile = profile(choose);
  call.comparable = call.comparable && options.profile.family() == Profile::Family::portable;
  if (choose.below(4) < 3) return options;
  Shard& shard = options.shard.emplace();
  for (const std::int64_t size : choose.rarely() ? call.shape(0) : shape) {
    const std::int64_t before = choose.below(9) * (std::int64_t{1} << choose.among({0, 0, 8, 31}));
    shard.origin.push_back(choose.mostly(before));
    shard.global_shape.push_back(choose.mostly(before + size + choose.below(5)));
  }
  return options;
}

View addend(Call& call, DType dtype, Dims shape) {
  while (!shape.empty() && call.choose.coin()) shape = shape.without(0);
  if (!shape.empty() && call.choose.sometimes()) shape[call.choose.below(shape.size())] = 1;
  return call.input(dtype <= DType::u32 ? dtype : DType::f32, shape);
}

void fuzz_dropout(Call& call) {
  Choices& choose = call.choose;
  const Dims shape = call.shape(0);
  auto options = stream_options<DropoutOptions>(call, shape);
  options.p = choose.probability();
  if (choose.sometimes()) options.shared_axes = choose.mostly(choose.below(1 << shape.size()));
  if (options.profile.family() == Profile::Family::cuda || choose.rarely()) {
    options.storage_offset = choose.mostly<std::int64_t>(choose.below(4));
    options.bernoulli_noise = choose.sometimes();
  }
  options.mask_padding = choose.mostly(1 << choose.below(5));
  const int form = choose.below(6);
  const View x = call.input(call.floating(), shape);
  const View out = form < 4 ? call.output(call.floating(), shape, &x) : View();
  DropoutAddends addends;
  if (form < 2 && choose.coin()) addends.bias = addend(call, x.dtype, shape);
  if (form < 2 && choose.coin()) addends.residual = addend(call, out.dtype, shape);
  const auto mask = call.buffer<std::uint8_t>(dropout_mask_bytes(shape, options), form % 4 == 0);
  call.run(&options.check_only, [&] {
    if (addends.bias || addends.residual) {
      if (form == 0) return dropout_add(x, addends, out, mask, options);
      return dropout_add(x, addends, out, options);
    }
    if (form == 0) dropout(x, out, mask, options);
    if (form == 1) dropout(x, out, options);
    if (form == 2) dropout_backward(x, mask, out, options);
    if (form == 3) dropout_backward(x, Layout(x), out, options);
    if (form == 4) dropout_mask(x, mask, options);
    if (form == 5) dropout_offset_increment(x, options);
  });
}

void fuzz_random(Call& call) {
  Choices& choose = call.choose;
  const Dims shape = call.shape(0);
  auto options = stream_options<RandomOptions>(call, shape);
  const int form = choose.below(8);
  const View out = call.output(static_cast<DType>(choose.below(form < 4 ? 4 : 8)), shape);
  const double a = choose.real({0, -1, 0.25});
  const double b = choose.real({1, 0.25, 70000});
  const std::int64_t low = choose.sometimes() ? choose.wild() : 0;
  const std::int64_t high = choose.coin() ? choose.wild() : 1 + choose.below(200);
  const View p = form == 7 ? call.input(call.floating(), shape, {0, 1}) : View();
  call.run(&options.check_only, [&] {
    if (form == 0) rand(out, options);
    if (form == 1) uniform(out, a, b, options);
    if (form == 2) randn(out, options);
    if (form == 3) normal(out, a, b, options);
    if (form == 4) randint(out, low, high, options);
    if (form == 5) randint_inclusive(out, low, high, options);
    if (form == 6) bernoulli(out, a, options);
    if (form == 7) bernoulli(out, p, options);
  });
}

void fuzz_philox(Call& call) {
  Choices& choose = call.choose;
  PhiloxOptions options{.rounds = choose.mostly(choose.among({10, 7})), .streaming = choose.coin()};
  for (std::uint32_t& word : options.counter) word = choose.below(3) - 2;
  Dims shape = call.shape(0);
  if (choose.coin()) {
    shape = {choose.below(9), 4 * choose.below(20)};
    options.stride = choose.sometimes() ? choose.wild() : shape[1] + 4 * choose.below(3);
  }
  const View out = call.output(choose.among({DType::u32, DType::i32, DType::f32}), shape);
  call.run(nullptr, [&] { philox(out, options); });
}

void fuzz_copy(Call& call) {
  const Dims shape = call.shape(0);
  const auto dtype = static_cast<DType>(call.choose.below(8));
  const View from = call.input(dtype, shape);
  const View to = call.output(call.choose.coin() ? dtype : static_cast<DType>(call.choose.below(8)),
                              shape, &from);
  call.run(nullptr, [&] { copy(from, to); });
}

// What the losses and token statistics share.
struct Rows {
  template <class Options>
  Rows(Call& call, Options& options, bool classes_last) : call(call), shape(call.shape(1)) {
    Choices& choose = call.choose;
    const int axis = classes_last || choose.coin() ? shape.size() - 1 : choose.below(shape.size());
    per_row = shape.without(axis);
    classes = shape[axis];
    options.class_axis = choose.mostly(choose.coin() ? axis : axis - shape.size());
    options.ignore_index = choose.mostly<std::int64_t>(choose.among({-100, 0, 1}));
    options.logit_scale = choose.real({1, 1, 0.5, 30});
    if (choose.sometimes()) options.softcap = choose.real({30, 0.5});
    if (choose.sometimes()) {
      classes += choose.below(8) - (classes > 2 ? 2 : 0);
      options.slice = {choose.mostly<std::int64_t>(choose.below(6)), choose.mostly(classes)};
    }
    const double last = static_cast<double>(classes) - (choose.sometimes() ? 0 : 1);
    target = call.input(choose.among({DType::i64, DType::i32, DType::u8}), per_row, {0, last});
  }

  std::optional<View> maybe_output(const Dims& sizes) const {
    return call.choose.coin() ? std::optional(call.output(call.floating(), sizes)) : std::nullopt;
  }
  std::optional<ConstView> maybe_input(const Dims& sizes) const {
    if (!call.choose.coin()) return std::nullopt;
    return call.input(call.floating(), sizes, {0, 2});
  }
  std::span<RowSummary> summaries(bool is_output) const {
    const auto span = call.buffer<RowSummary>(element_count(per_row), is_output);
    std::ranges::fill(span, RowSummary{.max = 9, .sum_exp = call.choose.real({2}), .argmax = 0});
    // Their bytes are not rounded to any output's type.
    call.comparable = call.comparable && !is_output;
    return span;
  }

  Call& call;
  Dims shape;
  Dims per_row;
  std::int64_t classes;
  View target;
};

// Returns the shape of the loss.
Dims choose_loss_options(const Rows& rows, CrossEntropyOptions& options) {
  Choices& choose = rows.call.choose;
  options.weight = rows.maybe_input({rows.classes});
  options.reduction = choose.mostly(static_cast<Reduction>(choose.below(3)));
  options.label_smoothing = choose.real({0, 0, 0.1, 1});
  options.z_loss = choose.real({0, 1e-4});
  if (choose.sometimes()) options.divisor = choose.real({3});
  if (choose.sometimes()) options.totals = {choose.real({5, 0}), choose.real({4, 0})};
  options.z_loss_in_loss = !choose.sometimes();
  options.bad_target_is_nan = choose.coin();
  return options.reduction == Reduction::none ? rows.per_row : Dims{};
}

void fuzz_cross_entropy(Call& call) {
  Choices& choose = call.choose;
  CrossEntropyOptions options;
  Rows rows(call, options, false);
  const Dims loss = choose_loss_options(rows, options);
  const DType dtype = call.floating();
  const View logits = call.input(dtype, rows.shape);
  if (choose.sometimes()) rows.target = call.input(call.floating(), rows.shape, {0, 1});
  const View& target = rows.target;
  const auto run = [&](const std::function<void()>& body) { call.run(&options.check_only, body); };
  const int form = choose.among({0, 0, 0, 1, 1, 2, 3, 4, 5});
  if (form == 0 || form == 5) {
    CrossEntropyOutputs outputs{rows.maybe_output(loss), rows.maybe_output(loss),
                                rows.maybe_output(rows.per_row)};
    if (choose.sometimes()) outputs.log_probs = call.output(dtype, rows.shape, &logits);
    if (form == 0 && choose.coin()) outputs.grad = call.output(dtype, rows.shape, &logits);
    if (choose.sometimes()) outputs.summaries = rows.summaries(true);
    if (form == 0) return run([&] { cross_entropy(logits, target, outputs, options); });
    const auto summaries = rows.summaries(false);
    const std::int64_t classes = choose.mostly(rows.classes);
    return run([&] { cross_entropy_from_summaries(summaries, target, classes, outputs, options); });
  }
  if (form == 3) {
    const std::int64_t classes = choose.mostly(rows.classes);
    return run([&] { cross_entropy_totals(target, classes, options); });
  }
  const auto summaries = form == 4 || options.slice || choose.coin() ? rows.summaries(form == 4)
                                                                     : std::span<RowSummary>();
  if (form == 4) return run([&] { cross_entropy_summarize(logits, target, summaries, options); });
  const CrossEntropyUpstream upstream{rows.maybe_input(loss), rows.maybe_input(loss)};
  const auto lse = rows.maybe_input(rows.per_row);
  const View grad = call.output(dtype, rows.shape, &logits);
  run([&] {
    if (form == 1) cross_entropy_backward(logits, target, upstream, grad, options, summaries);
    if (form == 2)
      cross_entropy_backward_from_log_probs(logits, lse, target, upstream, grad, options);
  });
}

TokenStatsOutputs token_outputs(const Rows& rows) {
  TokenStatsOutputs outputs{rows.maybe_output(rows.per_row), rows.maybe_output(rows.per_row),
                            rows.maybe_output(rows.per_row)};
  if (rows.call.choose.coin()) outputs.argmax = rows.call.output(DType::i64, rows.per_row);
  return outputs;
}

TokenStatsUpstream token_upstream(const Rows& rows) {
  return {rows.maybe_input(rows.per_row), rows.maybe_input(rows.per_row),
          rows.maybe_input(rows.per_row)};
}

void fuzz_token_stats(Call& call) {
  TokenStatsOptions options;
  const Rows rows(call, options, false);
  const DType dtype = call.floating();
  const View logits = call.input(dtype, rows.shape);
  const int form = call.choose.below(4);
  const auto summaries =
      form >= 2 || options.slice ? rows.summaries(form == 2) : std::span<RowSummary>();
  const TokenStatsOutputs outputs = form % 3 == 0 ? token_outputs(rows) : TokenStatsOutputs{};
  const TokenStatsUpstream upstream = token_upstream(rows);
  const View grad = form == 1 ? call.output(dtype, rows.shape, &logits) : View();
  const std::int64_t classes = call.choose.mostly(rows.classes);
  call.run(nullptr, [&] {
    if (form == 0) token_stats(logits, rows.target, outputs, options);
    if (form == 1) token_stats_backward(logits, rows.target, upstream, grad, options, summaries);
    if (form == 2) token_stats_summarize(logits, rows.target, summaries, options);
    if (form == 3) token_stats_from_summaries(summaries, rows.target, classes, outputs, options);
  });
}

template <class T>
void multiply_as(const MatrixProduct& p) {
  const auto* a = static_cast<const T*>(p.a);
  const auto* b = static_cast<const T*>(p.b);
  for (std::int64_t i = 0; i < p.m; ++i) {
    for (std::int64_t j = 0; j < p.n; ++j) {
      T& sum = static_cast<T*>(p.c)[i * p.ldc + j];
      if (!p.accumulate) sum = 0;
      for (std::int64_t k = 0; k < p.k; ++k) {
        sum += a[p.transpose_a ? k * p.lda + i : i * p.lda + k] *
               b[p.transpose_b ? j * p.ldb + k : k * p.ldb + j];
      }
    }
  }
}

void multiply(const MatrixProduct& p) {
  require(p.m > 0 && p.n > 0 && p.k > 0 && p.ldc >= p.n && p.lda >= (p.transpose_a ? p.m : p.k) &&
              p.ldb >= (p.transpose_b ? p.k : p.n),
          "a BLAS would accept the product");
  p.dtype == DType::f32 ? multiply_as<float>(p) : multiply_as<double>(p);
}

// Draws the layer, and the gradients if they are wanted.
LinearLogits linear_layer(Rows& rows, LinearGradients* grad) {
  Call& call = rows.call;
  const std::int64_t width = call.choose.among({3, 1, 4, 0});
  const std::int64_t classes = rows.shape[rows.per_row.size()];
  Dims input = rows.per_row;
  input.push_back(width);
  LinearLogits logits{call.input(call.floating(), input, {-1, 1}),
                      call.input(call.floating(), {classes, width}), rows.maybe_input({classes}),
                      multiply};
  if (call.choose.coin()) logits.memory_budget = call.choose.mostly<std::int64_t>(1000);
  if (const int last = rows.per_row.size() - 1; last >= 0 && call.choose.sometimes()) {
    logits.shift = call.choose.mostly<std::int64_t>(1);
    rows.per_row[last] = std::max<std::int64_t>(rows.per_row[last] - 1, 0);
  }
  if (grad != nullptr) {
    *grad = {rows.maybe_output(input), rows.maybe_output({classes, width})};
    if (logits.bias) grad->bias = rows.maybe_output({classes});
  }
  return logits;
}

void fuzz_linear_cross_entropy(Call& call) {
  CrossEntropyOptions options;
  Rows rows(call, options, true);
  const int form = call.choose.below(3);
  LinearCrossEntropyOutputs outputs;
  const LinearLogits logits = linear_layer(rows, form < 2 ? &outputs.grad : nullptr);
  const Dims loss = choose_loss_options(rows, options);
  if (form == 0) outputs = {rows.maybe_output(loss), rows.maybe_output(loss), outputs.grad};
  const CrossEntropyUpstream upstream{rows.maybe_input(loss), rows.maybe_input(loss)};
  const auto summaries =
      form == 2 || options.slice ? rows.summaries(form == 2) : std::span<RowSummary>();
  call.run(&options.check_only, [&] {
    if (form == 0) linear_cross_entropy(logits, rows.target, outputs, options);
    if (form == 1) {
      linear_cross_entropy_backward(logits, rows.target, upstream, outputs.grad, options,
                                    summaries);
    }
    if (form == 2) linear_cross_entropy_summarize(logits, rows.target, summaries, options);
  });
}

void fuzz_linear_token_stats(Call& call) {
  TokenStatsOptions options;
  Rows rows(call, options, true);
  const int form = call.choose.below(3);
  LinearGradients grad;
  const LinearLogits logits = linear_layer(rows, form == 1 ? &grad : nullptr);
  const TokenStatsOutputs outputs = form == 0 ? token_outputs(rows) : TokenStatsOutputs{};
  const TokenStatsUpstream upstream = token_upstream(rows);
  const auto summaries =
      form == 2 || options.slice ? rows.summaries(form == 2) : std::span<RowSummary>();
  call.run(nullptr, [&] {
    if (form == 0) linear_token_stats(logits, rows.target, outputs, options);
    if (form == 1)
      linear_token_stats_backward(logits, rows.target, upstream, grad, options, summaries);
    if (form == 2) linear_token_stats_summarize(logits, rows.target, summaries, options);
  });
}

void make_call(Call& call) {
  static const std::vector<Isa> isas = available_isas();
  set_isa(isas[call.choose.below(std::ssize(isas))]);
  try {
    call.choose.among({fuzz_dropout, fuzz_dropout, fuzz_dropout, fuzz_random, fuzz_random,
                       fuzz_philox, fuzz_copy, fuzz_profile_name, fuzz_cross_entropy,
                       fuzz_cross_entropy, fuzz_cross_entropy, fuzz_token_stats,
                       fuzz_linear_cross_entropy, fuzz_linear_token_stats})(call);
  } catch (const Error&) {
    // A profile or a mask's size was refused while the arguments were being made.
  }
}

}  // namespace
}  // namespace samedice::fuzz

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace samedice::fuzz;
  Call strided({data, size}, false);
  make_call(strided);
  if (!strided.results || !strided.comparable) return 0;
  Call packed({data, size}, true);
  make_call(packed);
  const auto same = [](double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); };
  require(packed.results && std::ranges::equal(*strided.results, *packed.results, same),
          "results do not depend on the layout");
  return 0;
}
