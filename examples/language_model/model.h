// A byte-level language model: the last few bytes each add an embedding into one hidden layer,
// which goes through ReLU and dropout to 256 logits.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace example {

class Model {
 public:
  static constexpr std::int64_t context = 6;
  static constexpr std::int64_t batch = 512;

  Model();

  // Both take `batch` places in the text, each at least `context` bytes in, and return the mean
  // loss of predicting the bytes there.
  double train(std::string_view text, const std::vector<std::size_t>& places);
  double evaluate(std::string_view text, const std::vector<std::size_t>& places);

 private:
  struct Parameter {
    Parameter(std::int64_t size, std::uint32_t key);
    void adam_step(std::uint64_t step);

    std::vector<float> value, grad, mean, square;
  };

  void embed(std::string_view text, const std::vector<std::size_t>& places);
  void project();
  void backpropagate_projection();

  Parameter embedding_;   // [context, 256, width]
  Parameter projection_;  // [width, 256]
  std::vector<float> hidden_, hidden_grad_, logits_;
  std::vector<std::uint8_t> mask_;
  std::vector<std::int64_t> targets_;
  std::uint64_t step_ = 0;
};

}  // namespace example
