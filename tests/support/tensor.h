// An owning tensor for tests, in any type and layout, read and written as doubles.
#pragma once

#include <cstdint>
#include <functional>
#include <random>
#include <vector>

#include "samedice/view.h"

namespace samedice::test {

using Rng = std::mt19937_64;

// Uniform in [low, high].
std::int64_t pick(Rng& rng, std::int64_t low, std::int64_t high);
double pick_real(Rng& rng, double low, double high);
inline bool coin(Rng& rng) { return pick(rng, 0, 1) == 1; }

template <class T>
T pick_of(Rng& rng, std::initializer_list<T> choices) {
  return choices.begin()[pick(rng, 0, static_cast<std::int64_t>(choices.size()) - 1)];
}

inline constexpr DType floating_types[] = {DType::f32, DType::f16, DType::bf16, DType::f64};
inline DType pick_floating(Rng& rng) { return floating_types[pick(rng, 0, 3)]; }

// The nearest value of a floating type, ties to even, by arithmetic and not by the library's code.
double rounded(double value, DType dtype);
// The distance from 1 to the next value.
double epsilon(DType dtype);

// Its sizes are whole packets and mask words, or just not.
Dims any_round_shape(Rng& rng, std::int64_t most);

// 1 to 8 axes. The sizes are small, or at or next to 2^k or 3 * 2^k, where every tile and box ends.
Dims any_edge_shape(Rng& rng, std::int64_t most);

// The index of row-major element `i`.
Dims index_of(std::int64_t i, const Dims& shape);

class Tensor {
 public:
  // All memory, gaps and margins included, starts as poison: NaN in every floating type.
  Tensor(DType dtype, const Dims& shape) : Tensor(Layout(dtype, shape)) {}
  explicit Tensor(const Layout& layout, std::int64_t misalign = 0);
  // Contiguous, permuted, padded, stepped or reversed, and at any alignment.
  static Tensor any_layout(DType dtype, const Dims& shape, Rng& rng);
  // As any_layout, and broadcast along some axes, so only fit to be read.
  static Tensor any_input(DType dtype, const Dims& shape, Rng& rng);
  // Contiguous or permuted, and mostly aligned: what the fastest paths take.
  static Tensor any_dense(DType dtype, const Dims& shape, Rng& rng);
  static Tensor of(DType dtype, const Dims& shape, const std::vector<double>& values);

  View view() { return {bytes_.data() + first_, layout_}; }
  ConstView view() const { return {bytes_.data() + first_, layout_}; }
  const Layout& layout() const { return layout_; }
  std::int64_t size() const { return static_cast<std::int64_t>(places_.size()); }

  // By row-major position.
  double at(std::int64_t i) const;
  void set(std::int64_t i, double value);
  Tensor& fill(const std::function<double(std::int64_t)>& value);
  std::vector<double> values() const;
  Tensor contiguous() const { return of(layout_.dtype, layout_.shape, values()); }

  // Whether everything but the elements is still poison; and whether they are too.
  bool gaps_untouched() const;
  bool untouched() const;

 private:
  Layout layout_;
  std::vector<std::uint8_t> bytes_;
  std::int64_t first_ = 0;
  std::vector<std::int64_t> places_;  // of each element, in bytes_
};

}  // namespace samedice::test
