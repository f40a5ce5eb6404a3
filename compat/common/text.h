#pragma once

#include <charconv>
#include <concepts>
#include <string>

namespace samedice::compat {

// The shortest text that reads back as this number.
std::string to_text(std::floating_point auto value) {
  char text[32];
  return {text, std::to_chars(text, text + sizeof text, value).ptr};
}

}  // namespace samedice::compat
