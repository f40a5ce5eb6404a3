// Element types.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>

#include "samedice/detail/float16.h"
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

// The library exports these four as well, from a file that defines this macro as nothing.
#ifndef SAMEDICE_INLINE_API
#define SAMEDICE_INLINE_API inline
#endif
SAMEDICE_INLINE_API Float16 Float16::from(float value) { return {detail::f16_bits(value)}; }
SAMEDICE_INLINE_API Float16::operator float() const { return detail::f16_value(bits); }
SAMEDICE_INLINE_API BFloat16 BFloat16::from(float value) { return {detail::bf16_bits(value)}; }
SAMEDICE_INLINE_API BFloat16::operator float() const { return detail::bf16_value(bits); }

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

namespace detail {

// The compiler's own 16-bit types, or else ours. GCC 12 describes _Float16 on Arm too, but has it
// there only in C. nvcc knows them or not by its release.
#if defined(__FLT16_MAX__) && !defined(__CUDACC__) && \
    (defined(__clang__) || __GNUC__ >= 13 || defined(__x86_64__))
using NativeFloat16 = _Float16;
#else
using NativeFloat16 = Float16;
#endif
#if defined(__ARM_FP16_FORMAT_IEEE) && !defined(__CUDACC__)
using ArmFloat16 = __fp16;
#else
using ArmFloat16 = Float16;
#endif
#if defined(__BFLT16_MAX__) && !defined(__CUDACC__)
using NativeBFloat16 = __bf16;
#else
using NativeBFloat16 = BFloat16;
#endif

template <class T, class... Any>
inline constexpr bool is_one_of = (std::is_same_v<std::remove_const_t<T>, Any> || ...);

template <class T>
constexpr std::optional<DType> find_dtype() {
  if (is_one_of<T, float>) return DType::f32;
  if (is_one_of<T, Float16, NativeFloat16, ArmFloat16>) return DType::f16;
  if (is_one_of<T, BFloat16, NativeBFloat16>) return DType::bf16;
  if (is_one_of<T, double>) return DType::f64;
  if (is_one_of<T, std::uint8_t>) return DType::u8;
  if (is_one_of<T, std::int32_t>) return DType::i32;
  if (is_one_of<T, std::int64_t, long long>) return DType::i64;
  if (is_one_of<T, std::uint32_t>) return DType::u32;
  return std::nullopt;
}

template <class T>
inline constexpr bool has_dtype = find_dtype<T>().has_value();

}  // namespace detail

template <class T>
constexpr DType dtype_of() {
  static_assert(detail::has_dtype<T>, "samedice has no DType for this element type");
  return *detail::find_dtype<T>();
}

}  // namespace samedice
