#include <cmath>
#include <memory>
#include <vector>

#include "harness.h"
#include "samedice/cross_entropy.h"

namespace samedice::bench {
namespace {

enum class Output { loss, grad, log_probs };

struct Case {
  Output output = Output::grad;
  DType dtype = DType::f32;
  std::int64_t rows = 1024;
  std::int64_t classes = 32000;
  double smoothing = 0;
  int threads = 1;
  std::int64_t area = 1;  // of an image in [images, classes, area], and so the classes' stride

  std::int64_t start_of(std::int64_t row) const { return row / area * classes * area + row % area; }
};

// The loss of all rows, and the whole of the last row's output.
void check(const Case& c, const ConstView& logits, const std::vector<std::int64_t>& targets,
           double loss, const ConstView& out, const std::string& name) {
  const auto rows = static_cast<double>(c.rows);
  const double even = c.smoothing / static_cast<double>(c.classes);
  double total = 0;
  std::vector<double> row(c.classes);
  for (std::int64_t n = 0; n < c.rows; ++n) {
    double sum = 0;
    const std::int64_t first = c.start_of(n);
    for (std::int64_t k = 0; k < c.classes; ++k) {
      row[k] = value_at(logits, first + k * c.area);
      sum += std::exp(row[k]);
    }
    const double lse = std::log(sum);
    for (std::int64_t k = 0; k < c.classes; ++k) {
      const double log_prob = row[k] - lse;
      const double share = even + (k == targets[n] ? 1 - c.smoothing : 0);
      total -= share * log_prob;
      if (n < c.rows - 1 || c.output == Output::loss) continue;
      const double want = c.output == Output::grad ? (std::exp(log_prob) - share) / rows : log_prob;
      require(std::abs(value_at(out, first + k * c.area) - want) <= std::abs(want) / 200 + 1e-10,
              name);
    }
  }
  require(std::abs(loss - total / rows) < 1e-5, name);
}

std::string add_case(const std::string& variant, const Case& c) {
  std::string name = "cross_entropy/" + variant + "/" + std::string(name_of(c.dtype)) + "/" +
                     std::to_string(c.rows) + "x" + std::to_string(c.classes) +
                     (c.threads == 2 ? "/2 threads" : "");
  add(
      name, c.rows * c.classes,
      [=]() -> Work {
        const ConstView logits = input(c.dtype, {c.rows / c.area, c.classes, c.area});
        const View out = output(c.dtype, logits.shape);
        const auto targets = std::make_shared<std::vector<std::int64_t>>(c.rows);
        for (std::int64_t n = 0; n < c.rows; ++n) (*targets)[n] = (n * n * 7919 >> 4) % c.classes;
        CrossEntropyOutputs outputs;
        if (c.output == Output::grad) outputs.grad = out;
        if (c.output == Output::log_probs) outputs.log_probs = out;
        const auto run = [=] {
          return cross_entropy(logits, View(targets->data(), {c.rows / c.area, c.area}), outputs,
                               {.label_smoothing = c.smoothing, .class_axis = 1})
              .loss;
        };
        check(c, logits, *targets, run(), out, name);
        return run;
      },
      c.threads);
  return name;
}

void add_strided(Case c, std::int64_t area, const std::string& contiguous) {
  c.area = area;
  show_time(add_case("strided grad", c), contiguous);
}

const bool registered = [] {
  const std::string copy = copy_of(DType::f32, 1024 * 32000);
  show_time(add_case("loss", {.output = Output::loss}), copy);
  const std::string long_rows = add_case("grad", {});
  show_time(long_rows, copy);
  show_time(add_case("log_probs", {.output = Output::log_probs}), copy);
  show_time(add_case("smoothed grad", {.smoothing = 0.1}), copy);
  show_time(add_case("grad", {.rows = 652, .classes = 50257}), copy);
  show_time(add_case("grad", {.dtype = DType::bf16}), copy_of(DType::bf16, 1024 * 32000));
  add_strided({}, 1024, long_rows);
  // Segmentation: Pascal VOC, and ADE20K with its usual and its full set of classes.
  for (const Case& c :
       {Case{.rows = 6 << 18, .classes = 21}, Case{.rows = 12 << 14, .classes = 150},
        Case{.rows = 2 << 14, .classes = 847}}) {
    add_strided(c, c.classes == 21 ? 512 * 512 : 128 * 128, add_case("grad", c));
  }
  const std::string short_rows = add_case("grad", {.rows = 65536, .classes = 10});
  show_time(short_rows, long_rows);
  show_speed(add_case("grad", {.rows = 65536, .classes = 10, .threads = 2}), short_rows);
  show_time(add_case("grad", {.rows = 8192, .classes = 100}), long_rows);
  show_time(add_case("grad", {.rows = 4096, .classes = 1000}), long_rows);
  show_speed(
      add_case("loss", {.output = Output::loss, .dtype = DType::bf16, .rows = 128, .threads = 2}),
      add_case("loss", {.output = Output::loss, .dtype = DType::bf16, .rows = 128}));
  return true;
}();

}  // namespace
}  // namespace samedice::bench
