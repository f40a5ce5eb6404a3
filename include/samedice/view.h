// Non-owning strided views. The caller owns all memory.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <type_traits>

#include "samedice/cuda.h"
#include "samedice/dtype.h"
#include "samedice/error.h"
#include "samedice/export.h"

namespace samedice {

inline constexpr int max_rank = 8;
// A tensor has fewer elements than this.
inline constexpr std::int64_t max_elements = std::int64_t{1} << 60;

// A shape, strides or an origin. More than max_rank numbers throw Error.
class SAMEDICE_API Dims {
 public:
  Dims() = default;
  Dims(std::initializer_list<std::int64_t> values)
      : Dims(std::span(values.begin(), values.size())) {}
  explicit Dims(std::span<const std::int64_t> values);

  int size() const { return size_; }
  bool empty() const { return size_ == 0; }
  std::int64_t operator[](int axis) const { return values_[axis]; }
  std::int64_t& operator[](int axis) { return values_[axis]; }
  const std::int64_t* begin() const { return values_.data(); }
  const std::int64_t* end() const { return values_.data() + size_; }

  void push_back(std::int64_t value);
  Dims without(int axis) const;

  friend bool operator==(const Dims& a, const Dims& b) {
    return std::equal(a.begin(), a.end(), b.begin(), b.end());
  }

 private:
  std::array<std::int64_t, max_rank> values_{};
  int size_ = 0;
};

// "[2, 3]"
SAMEDICE_API std::string to_string(const Dims& dims);

// These two throw Error for a negative size, or for max_elements elements or more.
SAMEDICE_API std::int64_t element_count(const Dims& shape);
SAMEDICE_API Dims row_major_strides(const Dims& shape);

// A tensor without its address. Strides count elements, and may be negative, or zero in an input.
struct Layout {
  DType dtype = DType::f32;
  Dims shape;
  Dims strides;

  Layout() = default;
  Layout(DType type, const Dims& sizes) : Layout(type, sizes, row_major_strides(sizes)) {}
  Layout(DType type, const Dims& sizes, const Dims& steps)
      : dtype(type), shape(sizes), strides(steps) {}

  int rank() const { return shape.size(); }
  std::int64_t size() const { return element_count(shape); }
};

// `data` points at element (0, ..., 0) and is aligned to the element size.
template <class Void>
struct BasicView : Layout {
  Void* data = nullptr;

  BasicView() = default;
  BasicView(Void* address, const Layout& layout) : Layout(layout), data(address) {}

  template <class T>
  BasicView(T* address, const Dims& sizes) : Layout(dtype_of<T>(), sizes), data(address) {}

  template <class T>
  BasicView(T* address, const Dims& sizes, const Dims& steps)
      : Layout(dtype_of<T>(), sizes, steps), data(address) {}

  // A View converts to a ConstView.
  template <class Other, class = std::enable_if_t<std::is_convertible_v<Other*, Void*>>>
  BasicView(const BasicView<Other>& other) : Layout(other), data(other.data) {}
};

using View = BasicView<void>;
using ConstView = BasicView<const void>;

// Copies `input` to `out`: same shape and type, any strides, no partial overlap.
SAMEDICE_API void copy(const ConstView& input, const View& out);
SAMEDICE_API void copy(const ConstView& input, const View& out, const Cuda& cuda);

}  // namespace samedice
