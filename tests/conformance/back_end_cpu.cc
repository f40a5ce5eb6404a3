#include "conformance/back_end.h"
#include "samedice/info.h"

namespace samedice::test {

std::vector<std::string> variants() {
  std::vector<std::string> names;
  for (const Isa isa : available_isas()) names.emplace_back(name_of(isa));
  return names;
}

void select_variant(const std::string& name) {
  for (const Isa isa : available_isas()) {
    if (name_of(isa) == name) set_isa(isa);
  }
  set_threads(2);
}

bool on_gpu() { return false; }

void Staging::run(std::optional<Cuda>& /*cuda*/, const std::function<void()>& call,
                  std::int64_t /*workspace_bytes*/) {
  call();
}

}  // namespace samedice::test
