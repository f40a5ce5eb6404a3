// The pairs of different types that copy() converts between.
#pragma once

#include <cstdint>

#include "plan/dtypes.h"

namespace samedice::plan {

// No pair has a value that it would have to refuse, which a GPU could not do.
constexpr bool converts(DType from, DType to) {
  return from != to && (is_floating(to) || (!is_floating(from) && size_of(to) > size_of(from)));
}

template <class Visit>
void visit_any(DType dtype, Visit&& visit) {
  switch (dtype) {
    case DType::u8:
      return visit(std::uint8_t{});
    case DType::i32:
      return visit(std::int32_t{});
    case DType::i64:
      return visit(std::int64_t{});
    case DType::u32:
      return visit(std::uint32_t{});
    default:
      return visit_floating(dtype, visit);
  }
}

// Calls visit(From{}, To{}), if the pair converts.
template <class Visit>
void visit_conversion(DType from, DType to, Visit&& visit) {
  visit_any(from, [&]<class From>(From) {
    visit_any(to, [&]<class To>(To) {
      if constexpr (converts(dtype_of<From>(), dtype_of<To>())) visit(From{}, To{});
    });
  });
}

}  // namespace samedice::plan
