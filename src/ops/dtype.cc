#include "samedice/dtype.h"

#include <array>

#include "math/convert.h"

namespace samedice {

Float16 Float16::from(float value) { return math::to_f16(value); }
Float16::operator float() const { return math::widen(*this); }
BFloat16 BFloat16::from(float value) { return math::to_bf16(value); }
BFloat16::operator float() const { return math::widen(*this); }

std::string_view name_of(DType dtype) {
  static constexpr std::array names{"float32", "float16", "bfloat16", "float64",
                                    "uint8",   "int32",   "int64",    "uint32"};
  const auto index = static_cast<std::size_t>(dtype);
  return index < names.size() ? names[index] : "unknown";
}

}  // namespace samedice
