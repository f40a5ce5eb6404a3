// From a DType to a C++ type.
#pragma once

#include <type_traits>

#include "samedice/dtype.h"

namespace samedice::plan {

// The type in which values stored as any of T are computed.
template <class... T>
using RealFor = std::conditional_t<(std::is_same_v<T, double> || ...), double, float>;

// Calls `visit` with a value of the storage type of a floating `dtype`.
template <class Visit>
decltype(auto) visit_floating(DType dtype, Visit&& visit) {
  switch (dtype) {
    case DType::f16:
      return visit(Float16{});
    case DType::bf16:
      return visit(BFloat16{});
    case DType::f64:
      return visit(double{});
    default:
      return visit(float{});
  }
}

}  // namespace samedice::plan
