#pragma once

#include <stdexcept>
#include <string>

#include "samedice/export.h"

namespace samedice {

// Thrown for bad input, before any output is written. The message names the operator, the
// argument, its value and what is allowed.
class SAMEDICE_API Error : public std::invalid_argument {
 public:
  enum class Kind {
    value,   // a number, shape or layout that is not allowed
    type,    // an element type that is not allowed
    index,   // a target outside the classes
    device,  // a GPU was asked for, and there is none or it failed
  };

  Error(Kind kind, const std::string& message) : std::invalid_argument(message), kind_(kind) {}

  Kind kind() const noexcept { return kind_; }

 private:
  Kind kind_;
};

}  // namespace samedice
