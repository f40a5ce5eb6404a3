#include "samedice/info.h"

#include <algorithm>

#include "cpu/dispatch.h"
#include "cpu/parallel.h"
#include "cuda/device.h"
#include "ops/check.h"

#define SAMEDICE_QUOTED(number) #number
#define SAMEDICE_DOTTED(a, b, c) SAMEDICE_QUOTED(a) "." SAMEDICE_QUOTED(b) "." SAMEDICE_QUOTED(c)

namespace samedice {

Info info() {
  const char* const version =
      SAMEDICE_DOTTED(SAMEDICE_VERSION_MAJOR, SAMEDICE_VERSION_MINOR, SAMEDICE_VERSION_PATCH);
  return {version, cpu::active_isa(), cpu::max_threads(), cpu::has_simd, cuda::is_built()};
}

std::string_view name_of(Isa isa) {
  const auto index = static_cast<std::size_t>(isa);
  return index < cpu::isa_names.size() ? cpu::isa_names[index] : "unknown";
}

std::vector<Isa> available_isas() { return cpu::available_isas(); }

void set_isa(Isa isa) {
  const std::vector<Isa> available = available_isas();
  std::string names;
  for (const Isa each : available) names += (names.empty() ? "" : ", ") + ops::text(name_of(each));
  ops::Check("set_isa").require(std::count(available.begin(), available.end(), isa) > 0, "isa is ",
                                name_of(isa), "; available here: ", names);
  cpu::activate(isa);
}

void set_threads(int threads) {
  ops::Check("set_threads")
      .require(threads >= 1 && threads <= 4096, "threads is ", threads,
               "; it must be in [1, 4096]");
  cpu::set_threads(threads);
}

}  // namespace samedice
