// Argument checks that the operators share.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

#include "cpu/exact_arithmetic.h"
#include "cuda/device.h"
#include "samedice/error.h"
#include "samedice/view.h"

namespace samedice::ops {

inline std::string text(std::string_view value) { return std::string(value); }
inline std::string text(DType value) { return std::string(name_of(value)); }
inline std::string text(const Dims& value) { return to_string(value); }
std::string text(double value);
template <class Integer>
requires std::is_integral_v<Integer> std::string text(Integer value) {
  return std::to_string(value);
}

// One value seen at every index of `shape`.
inline ConstView broadcast(const void* value, DType dtype, const Dims& shape) {
  Dims strides = shape;
  for (int axis = 0; axis < shape.size(); ++axis) strides[axis] = 0;
  return {value, {dtype, shape, strides}};
}

// Throws Error with messages that begin with the operator's name. One lives as long as each call,
// and so it also holds what the call changes of the thread's state.
class Check {
 public:
  // With `check_only`, views may have null data. With `cuda`, they must be in memory that its
  // device can reach, and that device is the current one while this lives.
  explicit Check(std::string_view op, bool check_only = false) : op_(op), check_only_(check_only) {}
  Check(std::string_view op, bool check_only, const std::optional<Cuda>& cuda);

  template <class... Parts>
  [[noreturn]] __attribute__((noinline, cold)) void fail(Error::Kind kind,
                                                         const Parts&... parts) const {
    std::string message = text(op_) + ": ";
    ((message += text(parts)), ...);
    throw Error(kind, message);
  }

  template <class... Parts>
  void require(bool holds, const Parts&... parts) const {
    if (!holds) fail(Error::Kind::value, parts...);
  }

  // Sizes and strides that can be addressed without overflow.
  void layout(std::string_view name, const Layout& layout) const;
  // That, and a usable address.
  void input(std::string_view name, const ConstView& view) const;
  // That, and no two elements at one address.
  void output(std::string_view name, const ConstView& view) const;

  void dtype(std::string_view name, DType dtype, std::initializer_list<DType> allowed) const;
  void floating(std::string_view name, DType dtype) const;
  // `source` says where the wanted shape comes from.
  void shape(std::string_view name, const Dims& shape, const Dims& wanted,
             std::string_view source) const;

  // Returns the view with that shape, by NumPy's rules.
  ConstView broadcast_to(std::string_view name, const ConstView& view, const Dims& shape,
                         std::string_view source) const;

  // Returns the part of a GPU's workspace that the call uses. `source` names what gives its size.
  View workspace(const Cuda& cuda, std::int64_t bytes, std::string_view source) const;

  void disjoint(std::string_view name, const ConstView& view, std::string_view other_name,
                const ConstView& other) const;
  // The same elements at the same addresses, or no byte in common.
  void in_place_or_disjoint(std::string_view name, const ConstView& view,
                            std::string_view other_name, const ConstView& other) const;

 private:
  std::string_view op_;
  bool check_only_;
  cpu::ExactArithmetic exact_;
  std::optional<cuda::Device> gpu_;
};

}  // namespace samedice::ops
