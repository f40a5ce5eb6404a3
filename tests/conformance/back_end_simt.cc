#include "conformance/back_end.h"
#include "simt/harness.h"

namespace samedice::test {

std::vector<std::string> variants() { return {"forward", "reversed"}; }

void select_variant(const std::string& name) {
  simt::settings() = {.reversed = name == "reversed"};
}

}  // namespace samedice::test
