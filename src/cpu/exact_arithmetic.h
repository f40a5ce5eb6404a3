#pragma once

#include <cstdint>

namespace samedice::cpu {

// While this lives, the thread rounds to nearest and keeps subnormal numbers. A program that is
// linked with -ffast-math starts with them flushed to zero, which would change our results.
class ExactArithmetic {
 public:
  ExactArithmetic();
  ~ExactArithmetic();
  ExactArithmetic(const ExactArithmetic&) = delete;
  ExactArithmetic& operator=(const ExactArithmetic&) = delete;

 private:
  std::uint64_t callers_;
};

}  // namespace samedice::cpu
