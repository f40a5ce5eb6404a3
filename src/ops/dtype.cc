// Programs that were linked to libsamedice.so.0.1 may call the conversions in it.
#define SAMEDICE_INLINE_API
#include "samedice/dtype.h"

#include <array>

namespace samedice {

std::string_view name_of(DType dtype) {
  static constexpr std::array names{"float32", "float16", "bfloat16", "float64",
                                    "uint8",   "int32",   "int64",    "uint32"};
  const auto index = static_cast<std::size_t>(dtype);
  return index < names.size() ? names[index] : "unknown";
}

}  // namespace samedice
