// Reads and writes tensors that have one value a row, whatever their type and strides.
#pragma once

#include <cstdint>
#include <optional>
#include <type_traits>

#include "cpu/axes.h"
#include "cpu/vectorized.h"
#include "math/convert.h"
#include "plan/dtypes.h"

namespace samedice::cpu {

// Rows are numbered in row-major order. An absent tensor reads as `fallback` and ignores writes.
template <class Void>
class RowValues {
 public:
  explicit RowValues(const std::optional<BasicView<Void>>& view) {
    if (!view) return;
    data_ = view->data;
    dtype_ = view->dtype;
    axes_ = Axes<1>(view->shape, {&view->strides}).template joined<0>();
  }

  void read(std::int64_t begin, std::int64_t count, double* to, double fallback) const {
    if (count == 0) return;
    // One value for all rows, as a reduced loss's upstream gradient is, is converted once.
    const bool shared = data_ == nullptr || (axes_.rank == 1 && axes_.inner().strides[0] == 0);
    if (data_ != nullptr) {
      plan::visit_floating(dtype_, [&]<class T>(T) {
        if (shared) return void(fallback = math::widen(*static_cast<const T*>(data_)));
        each<const T>(begin, count, [to](std::int64_t i, T x) { to[i] = math::widen(x); });
      });
    }
    if (shared) vectorized(count, [=] { std::fill_n(to, count, double{fallback}); });
  }

  // Calls take(i, value) for row begin + i of an integer tensor.
  template <class Take>
  void read_each(std::int64_t begin, std::int64_t count, Take take) const {
    if (dtype_ == DType::i64) return each<const std::int64_t>(begin, count, take);
    if (dtype_ == DType::i32) return each<const std::int32_t>(begin, count, take);
    each<const std::uint8_t>(begin, count, take);
  }

  void read(std::int64_t begin, std::int64_t count, std::int64_t* to) const {
    read_each(begin, count, [to](std::int64_t i, std::int64_t x) { to[i] = x; });
  }

  // Row begin + i gets value(i).
  template <class Value>
  void write(std::int64_t begin, std::int64_t count, Value value) const {
    if (data_ == nullptr) return;
    if constexpr (std::is_integral_v<decltype(value(0))>) {
      each<std::int64_t>(begin, count, [&](std::int64_t i, std::int64_t& x) { x = value(i); });
    } else {
      plan::visit_floating(dtype_, [&]<class T>(T) {
        each<T>(begin, count, [&](std::int64_t i, T& x) { x = math::narrow<T>(value(i)); });
      });
    }
  }

 private:
  template <class T, class Visit>
  void each(std::int64_t begin, std::int64_t count, Visit visit) const {
    const std::int64_t stride = axes_.inner().strides[0];
    axes_.for_each_run(begin, count, [&](auto at, std::int64_t done, std::int64_t length) {
      T* first = static_cast<T*>(data_) + at[0];
      if (stride == 1) {
        for (std::int64_t i = 0; i < length; ++i) visit(done + i, first[i]);
      } else {
        for (std::int64_t i = 0; i < length; ++i) visit(done + i, first[i * stride]);
      }
    });
  }

  Void* data_ = nullptr;
  DType dtype_ = DType::f32;
  Axes<1> axes_{};
};

using RowReader = RowValues<const void>;
using RowWriter = RowValues<void>;

}  // namespace samedice::cpu
