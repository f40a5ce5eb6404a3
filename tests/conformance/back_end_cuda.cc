#include "conformance/back_end.h"

namespace samedice::test {

std::vector<std::string> variants() { return {"gpu"}; }

void select_variant(const std::string& /*name*/) {}

}  // namespace samedice::test
