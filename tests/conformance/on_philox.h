// samedice/philox.h on the back end under test.
#pragma once

#include "conformance/back_end.h"
#include "samedice/philox.h"

namespace samedice::test::on {

inline void philox(View out, PhiloxOptions options = {}) {
  Staging(out).run(options.cuda, [&] { samedice::philox(out, options); });
}

}  // namespace samedice::test::on
