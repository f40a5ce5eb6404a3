#include "cpu/exact_arithmetic.h"

#if __FINITE_MATH_ONLY__ || defined(__ASSOCIATIVE_MATH__) || defined(__RECIPROCAL_MATH__)
#error "-ffast-math and its parts would change samedice's results; do not add them to its targets"
#endif

namespace samedice::cpu {
namespace {

// Not <cfenv>, which has no name for flushing and takes longer than a small call.
#if defined(__x86_64__)
constexpr std::uint64_t inexact_modes = 0xE040;  // MXCSR: flush results, rounding, flush inputs
std::uint64_t control() { return __builtin_ia32_stmxcsr(); }
void set_control(std::uint64_t word) { __builtin_ia32_ldmxcsr(static_cast<unsigned>(word)); }
#elif defined(__aarch64__)
constexpr std::uint64_t inexact_modes = 0x1C80000;  // FPCR: flush, rounding, flush 16-bit numbers
std::uint64_t control() {
  std::uint64_t word = 0;
  asm volatile("mrs %0, fpcr" : "=r"(word));
  return word;
}
void set_control(std::uint64_t word) { asm volatile("msr fpcr, %0" : : "r"(word) : "memory"); }
#else
constexpr std::uint64_t inexact_modes = 0;
std::uint64_t control() { return 0; }
void set_control(std::uint64_t /*word*/) {}
#endif

}  // namespace

ExactArithmetic::ExactArithmetic() : callers_(control()) {
  if ((callers_ & inexact_modes) != 0) set_control(callers_ & ~inexact_modes);
}

ExactArithmetic::~ExactArithmetic() {
  if ((callers_ & inexact_modes) != 0) set_control(callers_);
}

}  // namespace samedice::cpu
