#pragma once

#include <cstdlib>
#include <string_view>

namespace samedice::compat {

// What SAMEDICE_ACL_DEVICE asks for. Only "cpu" and "cuda" are valid.
inline std::string_view acl_device() {
  const char* value = std::getenv("SAMEDICE_ACL_DEVICE");
  return value != nullptr && *value != '\0' ? value : "cpu";
}

}  // namespace samedice::compat
