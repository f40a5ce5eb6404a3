// Dropout in place, then a loss with its gradient.
//   c++ -std=c++20 first_program.cc $(pkg-config --cflags --libs samedice)
#include <samedice/samedice.h>

#include <cstdint>
#include <cstdio>

namespace sd = samedice;

int main() {
  float x[] = {1, 2, 3, 4, 5, 6};
  std::uint8_t mask[16];  // sd::dropout_mask_bytes({2, 3})
  const sd::View tensor(x, {2, 3});
  sd::dropout(tensor, tensor, mask, {.p = 0.5, .seed = 42});
  std::printf("%g %g %g %g %g %g\n", x[0], x[1], x[2], x[3], x[4], x[5]);  // 0 0 0 0 10 12

  const float logits[] = {1, 2, 3};
  const std::int64_t target[] = {2};
  float grad[3];
  const auto result = sd::cross_entropy(sd::ConstView(logits, {1, 3}), sd::ConstView(target, {1}),
                                        {.grad = sd::View(grad, {1, 3})});
  std::printf("loss %f\n", result.loss);  // 0.407606
}
