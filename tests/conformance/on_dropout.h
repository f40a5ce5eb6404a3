// samedice/dropout.h on the back end under test.
#pragma once

#include "conformance/back_end.h"
#include "samedice/dropout.h"

namespace samedice::test::on {

inline void dropout(ConstView input, View out, DropoutOptions options) {
  Staging(input, out).run(options.cuda, [&] { samedice::dropout(input, out, options); });
}

inline void dropout(ConstView input, View out, std::span<std::uint8_t> mask,
                    DropoutOptions options) {
  Staging staging(input, out, mask);
  staging.run(options.cuda, [&] { samedice::dropout(input, out, mask, options); });
}

inline void dropout_add(ConstView input, DropoutAddends addends, View out, DropoutOptions options) {
  Staging staging(input, addends.bias, addends.residual, out);
  staging.run(options.cuda, [&] { samedice::dropout_add(input, addends, out, options); });
}

inline void dropout_add(ConstView input, DropoutAddends addends, View out,
                        std::span<std::uint8_t> mask, DropoutOptions options) {
  Staging staging(input, addends.bias, addends.residual, out, mask);
  staging.run(options.cuda, [&] { samedice::dropout_add(input, addends, out, mask, options); });
}

inline void dropout_mask(const Layout& input, std::span<std::uint8_t> mask,
                         DropoutOptions options) {
  Staging(mask).run(options.cuda, [&] { samedice::dropout_mask(input, mask, options); });
}

inline void dropout_backward(ConstView grad, std::span<const std::uint8_t> mask, View out,
                             DropoutOptions options) {
  Staging staging(grad, mask, out);
  staging.run(options.cuda, [&] { samedice::dropout_backward(grad, mask, out, options); });
}

inline void dropout_backward(ConstView grad, const Layout& input, View out,
                             DropoutOptions options) {
  Staging staging(grad, out);
  staging.run(options.cuda, [&] { samedice::dropout_backward(grad, input, out, options); });
}

}  // namespace samedice::test::on
