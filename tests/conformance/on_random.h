// samedice/random.h on the back end under test.
#pragma once

#include "conformance/back_end.h"
#include "samedice/random.h"
#include "samedice/variates.h"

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

inline void exponential(View out, double rate, RandomOptions options) {
  Staging(out).run(options.cuda, [&] { samedice::exponential(out, rate, options); });
}

inline void multinomial(View out, ConstView weights, bool replacement, RandomOptions options) {
  Staging(out, weights)
      .run(
          options.cuda, [&] { samedice::multinomial(out, weights, replacement, options); },
          multinomial_workspace_bytes(out, weights, replacement));
}

inline void randperm(View out, RandomOptions options) {
  Staging(out).run(
      options.cuda, [&] { samedice::randperm(out, options); },
      randperm_workspace_bytes(out.size()));
}

inline void variates(View out, Law law, ConstView first, std::optional<ConstView> second,
                     RandomOptions options) {
  Staging(out, first, second).run(options.cuda, [&] {
    samedice::variates(out, law, first, second, options);
  });
}

}  // namespace samedice::test::on
