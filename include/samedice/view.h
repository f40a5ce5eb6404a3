// Non-owning strided views. The caller owns all memory.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <type_traits>
#include <utility>

#include "samedice/cuda.h"
#include "samedice/dtype.h"
#include "samedice/error.h"
#include "samedice/export.h"

namespace samedice {

inline constexpr int max_rank = 8;
// A tensor has fewer elements than this.
inline constexpr std::int64_t max_elements = std::int64_t{1} << 60;

namespace detail {

template <class T>
concept Integer = std::is_convertible_v<T, std::int64_t> && !std::is_floating_point_v<T>;

// Braces refuse to make an int64_t of a size_t, but make this of any integer.
struct AnyInteger {
  template <Integer T>
  AnyInteger(const T& number) : value(static_cast<std::int64_t>(number)) {}
  std::int64_t value;
};

template <class Range>
using ElementOf = typename decltype(std::span(std::declval<Range&>()))::element_type;

template <class Range>
concept IntegerRange = Integer<ElementOf<const Range>>;

// ranges::data refuses a temporary container, which a view would outlive.
template <class Range, class Void>
concept RangeFor = requires(Range&& range, Void* address) {
  address = std::ranges::data(std::forward<Range>(range));
  requires has_dtype<ElementOf<Range>>;
};

}  // namespace detail

// A shape, strides or an origin, from integers of any types. More than max_rank throw Error.
class SAMEDICE_API Dims {
 public:
  Dims() = default;
  Dims(std::initializer_list<detail::AnyInteger> values) { assign(values); }
  template <detail::Integer T>
  Dims(std::initializer_list<T> values) {
    assign(values);
  }
  explicit Dims(std::span<const std::int64_t> values);
  template <detail::IntegerRange Range>
  explicit Dims(const Range& values) {
    assign(std::span(values));
  }

  int size() const { return size_; }
  bool empty() const { return size_ == 0; }
  std::int64_t operator[](int axis) const { return values_[static_cast<std::size_t>(axis)]; }
  std::int64_t& operator[](int axis) { return values_[static_cast<std::size_t>(axis)]; }
  const std::int64_t* begin() const { return values_.data(); }
  const std::int64_t* end() const { return values_.data() + size_; }

  void push_back(std::int64_t value);
  Dims without(int axis) const;

  friend bool operator==(const Dims& a, const Dims& b) {
    return std::equal(a.begin(), a.end(), b.begin(), b.end());
  }

 private:
  [[noreturn]] static void refuse_rank(std::size_t rank);

  template <class Range>
  void assign(const Range& values) {
    if (values.size() > max_rank) refuse_rank(values.size());
    for (const detail::AnyInteger each : values) (*this)[size_++] = each.value;
  }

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

 protected:
  SAMEDICE_API void require_size(std::size_t elements) const;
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

  // All of a vector, an array, a span or another contiguous range: with one axis, or with a shape
  // of as many elements.
  template <detail::RangeFor<Void> Range>
  BasicView(Range&& range)  // NOLINT(bugprone-forwarding-reference-overload): a view is no range
      : BasicView(std::ranges::data(range), {std::span(range).size()}) {}

  template <detail::RangeFor<Void> Range>
  BasicView(Range&& range, const Dims& sizes) : BasicView(std::ranges::data(range), sizes) {
    require_size(std::span(range).size());
  }

  // A View converts to a ConstView.
  template <class Other, class = std::enable_if_t<std::is_convertible_v<Other*, Void*>>>
  BasicView(const BasicView<Other>& other) : Layout(other), data(other.data) {}
};

using View = BasicView<void>;
using ConstView = BasicView<const void>;

// Copies `input` to `out`: same shape, any strides, no partial overlap. Any type converts to a
// floating one, rounding once to nearest even, and an integer type to a wider one.
SAMEDICE_API void copy(const ConstView& input, const View& out);
SAMEDICE_API void copy(const ConstView& input, const View& out, const Cuda& cuda);

}  // namespace samedice
