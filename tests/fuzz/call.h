// The tensors of one fuzzed call, and the promises that hold for every operator.
#pragma once

#include <functional>
#include <list>

#include "choices.h"
#include "samedice/samedice.h"

namespace samedice::fuzz {

// Values are drawn from [low, high]; floating ones are sometimes infinite or NaN.
struct Range {
  double low = -8;
  double high = 8;
};

class Call {
 public:
  // A packed call makes the same choices, but lays each tensor out row-major, by itself.
  Call(const Choices& choices, bool packed) : choose(choices), packed_(packed) {}

  Dims shape(int lowest_rank);
  DType floating();

  // Each has a heap block of exactly its extent. Now and then the descriptor is a wrong one.
  View input(DType dtype, const Dims& shape, const Range& range = {});
  View output(DType dtype, const Dims& shape, const View* in_place = nullptr);

  template <class T>
  std::span<T> buffer(std::int64_t count, bool is_output) {
    if (choose.rarely()) count = choose.below(count + 9);
    return {static_cast<T*>(raw(count * std::int64_t{sizeof(T)}, is_output)),
            static_cast<std::size_t>(count)};
  }

  // Runs `body`, after a trial with `*check_only` set if there is such an option. Only Error may
  // be thrown, a refusal writes nothing, and a success writes to the outputs alone.
  void run(bool* check_only, const std::function<void()>& body);

  Choices choose;
  // Cleared where the result may depend on the layout.
  bool comparable = true;
  // The outputs' values in row-major order, after a success.
  std::optional<std::vector<double>> results;

 private:
  View make(DType dtype, const Dims& shape, const Range& range, bool is_output);
  void damage(View& view);
  void* raw(std::int64_t bytes, bool is_output);
  bool accepted(const std::function<void()>& body);

  bool packed_;
  bool backed_ = true;  // false once a view describes memory that does not exist
  std::list<std::vector<std::uint8_t>> blocks_;
  std::vector<View> outputs_;
};

}  // namespace samedice::fuzz
