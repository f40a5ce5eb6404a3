// samedice/random.h on the back end under test.
#pragma once

#include "conformance/back_end.h"
#include "samedice/random.h"

namespace samedice::test::on {

inline void rand(View out, RandomOptions options) {
  Staging(out).run(options.cuda, [&] { samedice::rand(out, options); });
}

inline void uniform(View out, double low, double high, RandomOptions options) {
  Staging(out).run(options.cuda, [&] { samedice::uniform(out, low, high, options); });
}

inline void randn(View out, RandomOptions options) {
  Staging(out).run(options.cuda, [&] { samedice::randn(out, options); });
}

inline void normal(View out, double mean, double stddev, RandomOptions options) {
  Staging(out).run(options.cuda, [&] { samedice::normal(out, mean, stddev, options); });
}

inline void randint(View out, std::int64_t low, std::int64_t high, RandomOptions options) {
  Staging(out).run(options.cuda, [&] { samedice::randint(out, low, high, options); });
}

inline void bernoulli(View out, double p, RandomOptions options) {
  Staging(out).run(options.cuda, [&] { samedice::bernoulli(out, p, options); });
}

inline std::uint64_t bernoulli(View out, ConstView p, RandomOptions options) {
  std::uint64_t increment = 0;
  Staging(out, p).run(options.cuda, [&] { increment = samedice::bernoulli(out, p, options); });
  return increment;
}

}  // namespace samedice::test::on
