#include "model.h"

#include <samedice/samedice.h>

#include <algorithm>
#include <cmath>

namespace example {
namespace {

namespace sd = samedice;

constexpr std::int64_t bytes = 256;
constexpr std::int64_t width = 128;

// Where, in the embeddings, the byte `back` places before `place` has its vector.
std::int64_t slot(std::string_view text, std::size_t place, std::int64_t back) {
  return (back * bytes + static_cast<unsigned char>(text[place - 1 - back])) * width;
}

void add_scaled(float* to, const float* from, float factor, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) to[i] += factor * from[i];
}

}  // namespace

Model::Parameter::Parameter(std::int64_t size, std::uint32_t key)
    : value(size), grad(size), mean(size), square(size) {
  sd::philox(sd::View(value.data(), {size}), {.key = {key, 0}});
  for (float& x : value) x = (x - 0.5f) / 8;
}

void Model::Parameter::adam_step(std::uint64_t step) {
  const auto rate =
      static_cast<float>(2e-3 * std::sqrt(1 - std::pow(0.99, step)) / (1 - std::pow(0.9, step)));
  for (std::size_t i = 0; i < value.size(); ++i) {
    mean[i] += 0.1f * (grad[i] - mean[i]);
    square[i] += 0.01f * (grad[i] * grad[i] - square[i]);
    value[i] -= rate * mean[i] / (std::sqrt(square[i]) + 1e-8f);
    grad[i] = 0;
  }
}

Model::Model()
    : embedding_(context * bytes * width, 1),
      projection_(width * bytes, 2),
      hidden_(batch * width),
      hidden_grad_(batch * width),
      logits_(batch * bytes),
      mask_(sd::dropout_mask_bytes({batch, width})),
      targets_(batch) {}

void Model::embed(std::string_view text, const std::vector<std::size_t>& places) {
  std::fill(hidden_.begin(), hidden_.end(), 0.0f);
  for (std::int64_t n = 0; n < batch; ++n) {
    targets_[n] = static_cast<unsigned char>(text[places[n]]);
    for (std::int64_t back = 0; back < context; ++back) {
      add_scaled(&hidden_[n * width], &embedding_.value[slot(text, places[n], back)], 1, width);
    }
  }
  for (float& x : hidden_) x = std::max(x, 0.0f);
}

void Model::project() {
  std::fill(logits_.begin(), logits_.end(), 0.0f);
  for (std::int64_t i = 0; i < batch * width; ++i) {
    if (hidden_[i] == 0) continue;
    add_scaled(&logits_[i / width * bytes], &projection_.value[i % width * bytes], hidden_[i],
               bytes);
  }
}

// logits_ holds their gradient by now.
void Model::backpropagate_projection() {
  std::vector<float> transposed(bytes * width);
  sd::copy(sd::View(projection_.value.data(), {bytes, width}, {1, bytes}),
           sd::View(transposed.data(), {bytes, width}));
  std::fill(hidden_grad_.begin(), hidden_grad_.end(), 0.0f);
  for (std::int64_t i = 0; i < batch * bytes; ++i) {
    add_scaled(&hidden_grad_[i / bytes * width], &transposed[i % bytes * width], logits_[i], width);
  }
  for (std::int64_t i = 0; i < batch * width; ++i) {
    if (hidden_[i] == 0) continue;
    add_scaled(&projection_.grad[i % width * bytes], &logits_[i / width * bytes], hidden_[i],
               bytes);
  }
}

double Model::train(std::string_view text, const std::vector<std::size_t>& places) {
  const sd::View hidden(hidden_.data(), {batch, width});
  const sd::View hidden_grad(hidden_grad_.data(), {batch, width});
  const sd::View logits(logits_.data(), {batch, bytes});
  // Counting steps in the offset gives each its own mask, the same on every machine.
  const sd::DropoutOptions dropout{.p = 0.3, .seed = 2024, .offset = step_++};

  embed(text, places);
  sd::dropout(hidden, hidden, mask_, dropout);
  project();
  const double loss =
      sd::cross_entropy(logits, sd::View(targets_.data(), {batch}), {.grad = logits}).loss;

  backpropagate_projection();
  sd::dropout_backward(hidden_grad, mask_, hidden_grad, dropout);
  for (std::int64_t i = 0; i < batch * width; ++i) hidden_grad_[i] *= hidden_[i] > 0 ? 1.0f : 0.0f;
  for (std::int64_t n = 0; n < batch; ++n) {
    for (std::int64_t back = 0; back < context; ++back) {
      add_scaled(&embedding_.grad[slot(text, places[n], back)], &hidden_grad_[n * width], 1, width);
    }
  }
  embedding_.adam_step(step_);
  projection_.adam_step(step_);
  return loss;
}

double Model::evaluate(std::string_view text, const std::vector<std::size_t>& places) {
  embed(text, places);
  project();
  return sd::cross_entropy(sd::View(logits_.data(), {batch, bytes}),
                           sd::View(targets_.data(), {batch}))
      .loss;
}

}  // namespace example
