#include "cpu/dispatch.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <string>

#include "samedice/error.h"

namespace samedice::cpu {
namespace {

constexpr int unset = -1;
std::atomic<int> active{unset};

std::vector<Isa> supported_isas() {
  std::vector<Isa> isas{Isa::plain};
#if defined(SAMEDICE_SIMD_X86)
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
      __builtin_cpu_supports("bmi2")) {
    isas.push_back(Isa::avx2);
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl")) {
      isas.push_back(Isa::avx512);
    }
  }
#elif defined(SAMEDICE_SIMD_NEON)
  isas.push_back(Isa::neon);
#endif
  return isas;
}

// A cap limits the vector width, so one setting means something on every architecture.
int vector_bits(Isa isa) { return std::array{0, 256, 512, 128}[static_cast<int>(isa)]; }

}  // namespace

std::vector<Isa> available_isas() {
  std::vector<Isa> isas = supported_isas();
  const char* setting = std::getenv("SAMEDICE_ISA");
  if (setting == nullptr || *setting == '\0') return isas;
  const auto* name = std::find(isa_names.begin(), isa_names.end(), setting);
  if (name == isa_names.end()) {
    throw Error(Error::Kind::value, "samedice: SAMEDICE_ISA is '" + std::string(setting) +
                                        "'; it must be plain, avx2, avx512 or neon");
  }
  const int cap = vector_bits(static_cast<Isa>(name - isa_names.begin()));
  std::erase_if(isas, [cap](Isa isa) { return vector_bits(isa) > cap; });
  return isas;
}

Isa active_isa() {
  if (active.load(std::memory_order_relaxed) == unset) {
    int expected = unset;
    active.compare_exchange_strong(expected, static_cast<int>(available_isas().back()));
  }
  return static_cast<Isa>(active.load(std::memory_order_relaxed));
}

void activate(Isa isa) { active = static_cast<int>(isa); }

}  // namespace samedice::cpu
