#include "support/loss_case.h"

#include <cmath>

namespace samedice::test {

LossCase::LossCase(Rng& rng, bool allow_probabilities, std::int64_t about)
    : dtype(pick_floating(rng)) {
  // Just below, at and above each vector width, the longest short row, and one or two tiles.
  const auto edge =
      pick_of<std::int64_t>(rng, {2, 4, 8, 10, 16, 32, 64, 128, 256, 256, 1000, 4096, 8192});
  problem.classes = (about > 0 ? about : edge) + pick(rng, -1, 1);
  std::int64_t most = std::clamp<std::int64_t>(30000 / problem.classes, 2, 300);
  for (std::int64_t rank = pick(rng, 0, 3); rank > 0; --rank) {
    row_shape.push_back(pick(rng, 1, coin(rng) ? most : std::min<std::int64_t>(most, 4)));
    most /= row_shape[row_shape.size() - 1];
  }
  problem.rows = element_count(row_shape);
  class_axis = coin(rng) ? row_shape.size() : static_cast<int>(pick(rng, 0, row_shape.size()));
  for (int axis = 0; axis <= row_shape.size(); ++axis) {
    if (axis == class_axis) shape.push_back(problem.classes);
    if (axis < row_shape.size()) shape.push_back(row_shape[axis]);
  }

  CrossEntropyOptions& options = problem.options;
  options.reduction = pick_of(rng, {Reduction::mean, Reduction::sum, Reduction::none});
  options.label_smoothing = pick_of(rng, {0.0, 0.0, 0.1, 1.0});
  options.z_loss = pick_of(rng, {0.0, 0.01});
  options.z_loss_in_loss = pick(rng, 0, 3) > 0;
  options.logit_scale = pick_of(rng, {1.0, 1.0, 0.3});
  if (pick(rng, 0, 3) == 0) options.softcap = pick_of(rng, {3.0, 30.0});
  if (pick(rng, 0, 3) == 0) options.divisor = 7;

  // Outliers, since even logits make every probability so small that any kernel passes.
  logits = Tensor::any_layout(dtype, shape, rng);
  logits->fill([&](auto) {
    return pick_real(rng, -3, 3) +
           (pick(rng, 0, problem.classes / 3) == 0 ? pick_real(rng, -12, 12) : 0);
  });
  problem.logits = by_row(*logits);
  if (coin(rng)) {
    weight = Tensor::any_layout(pick_floating(rng), {problem.classes}, rng);
    problem.weights = weight->fill([&](auto) { return pick_real(rng, 0.2, 2); }).values();
  }

  if (allow_probabilities && pick(rng, 0, 4) == 0) {
    target = Tensor::any_layout(pick_floating(rng), shape, rng);
    target->fill([&](auto) {
      return coin(rng) ? pick_real(rng, 0, 4) / static_cast<double>(problem.classes) : 0;
    });
    problem.probabilities = by_row(*target);
    return;
  }
  const DType index =
      pick_of(rng, {DType::i64, DType::i32, problem.classes < 256 ? DType::u8 : DType::i64});
  options.ignore_index =
      pick_of<std::int64_t>(rng, {0, problem.classes, index == DType::u8 ? 1 : -100});
  target = Tensor::any_layout(index, row_shape, rng);
  target->fill([&](auto) {
    return static_cast<double>(pick(rng, 0, 4) == 0 ? options.ignore_index
                                                    : pick(rng, 0, problem.classes - 1));
  });
  problem.targets = target->values();
}

CrossEntropyOptions LossCase::options() const {
  CrossEntropyOptions options = problem.options;
  options.class_axis = class_axis;
  if (weight) options.weight = weight->view();
  return options;
}

Dims LossCase::loss_shape() const {
  return problem.options.reduction == Reduction::none ? row_shape : Dims{};
}

std::vector<double> LossCase::by_row(const Tensor& tensor) const {
  const std::int64_t inner = row_major_strides(shape)[class_axis];
  std::vector<double> values(tensor.size());
  for (std::int64_t i = 0; i < tensor.size(); ++i) {
    const std::int64_t row = i / inner / problem.classes * inner + i % inner;
    values[row * problem.classes + i / inner % problem.classes] = tensor.at(i);
  }
  return values;
}

View LossCase::classes(Tensor& tensor, std::int64_t first, std::int64_t count) const {
  View view = tensor.view();
  if (count > 0)
    view.data =
        static_cast<char*>(view.data) + first * view.strides[class_axis] * size_of(view.dtype);
  view.shape[class_axis] = count;
  return view;
}

double LossCase::noise() const {
  const bool transformed = problem.options.softcap || problem.options.logit_scale != 1;
  return dtype == DType::f64 ? 1e-12 : transformed ? 5e-6 : 1e-6;
}

std::string LossCase::describe() const {
  return std::string(name_of(dtype)) + " " + to_string(shape) + ", strides " +
         to_string(logits->layout().strides) + ", class axis " + std::to_string(class_axis);
}

}  // namespace samedice::test
