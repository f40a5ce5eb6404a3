// Trains a linear classifier with the fused loss, taking the matrix products from CBLAS.
//   g++ -std=c++20 linear_cross_entropy.cc $(pkg-config --cflags --libs samedice openblas)
#include <samedice/cblas_multiply.h>
#include <samedice/samedice.h>

#include <cstdint>
#include <cstdio>
#include <vector>

int main() {
  constexpr std::int64_t tokens = 256, width = 64, classes = 5000;
  std::vector<float> hidden(tokens * width), weight(classes * width), grad(classes * width);
  std::vector<std::int64_t> target(tokens);
  samedice::randn({hidden.data(), {tokens, width}}, {.seed = 0});
  samedice::randint({target.data(), {tokens}}, 0, classes, {.seed = 0});

  const samedice::LinearLogits logits{.input = {hidden.data(), {tokens, width}},
                                      .weight = {weight.data(), {classes, width}},
                                      .multiply = samedice::cblas_multiply,
                                      .memory_budget = 2 << 20};
  const samedice::LinearGradients wanted{.weight = samedice::View(grad.data(), {classes, width})};
  double loss = 0;
  for (int step = 0; step < 5; ++step) {
    loss = samedice::linear_cross_entropy(logits, {target.data(), {tokens}}, {.grad = wanted}).loss;
    for (std::size_t i = 0; i < weight.size(); ++i) weight[i] -= 16 * grad[i];
    std::printf("step %d: loss %.4f\n", step, loss);
  }
  return loss < 1 ? 0 : 1;
}
