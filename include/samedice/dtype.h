// Element types.
#pragma once

#include <cstdint>
#include <string_view>
#include <type_traits>

#include "samedice/export.h"

namespace samedice {

enum class DType : std::uint8_t { f32, f16, bf16, f64, u8, i32, i64, u32 };

// IEEE 754 binary16, as storage. Conversion to it rounds to nearest even.
struct SAMEDICE_API Float16 {
  std::uint16_t bits;

  static Float16 from(float value);
  explicit operator float() const;
};

// The upper half of a float, as storage. Conversion to it rounds to nearest even.
struct SAMEDICE_API BFloat16 {
  std::uint16_t bits;

  static BFloat16 from(float value);
  explicit operator float() const;
};

// Bytes per element.
constexpr std::int64_t size_of(DType dtype) {
  switch (dtype) {
    case DType::u8:
      return 1;
    case DType::f16:
    case DType::bf16:
      return 2;
    case DType::f64:
    case DType::i64:
      return 8;
    default:
      return 4;
  }
}

constexpr bool is_floating(DType dtype) { return dtype <= DType::f64; }

// "float32", "bfloat16" and so on.
SAMEDICE_API std::string_view name_of(DType dtype);

template <class T>
constexpr DType dtype_of() {
  using U = std::remove_const_t<T>;
  if constexpr (std::is_same_v<U, float>) {
    return DType::f32;
  } else if constexpr (std::is_same_v<U, Float16>) {
    return DType::f16;
  } else if constexpr (std::is_same_v<U, BFloat16>) {
    return DType::bf16;
  } else if constexpr (std::is_same_v<U, double>) {
    return DType::f64;
  } else if constexpr (std::is_same_v<U, std::uint8_t>) {
    return DType::u8;
  } else if constexpr (std::is_same_v<U, std::int32_t>) {
    return DType::i32;
  } else if constexpr (std::is_same_v<U, std::uint32_t>) {
    return DType::u32;
  } else {
    static_assert(std::is_integral_v<U> && std::is_signed_v<U> && sizeof(U) == 8,
                  "samedice has no DType for this element type");
    return DType::i64;
  }
}

}  // namespace samedice
