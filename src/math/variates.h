// The portable distributions whose parameters differ from element to element.
// docs/random-streams.md is the definition; these bits are frozen.
#pragma once

#include <cstdint>

#include "math/normal.h"
#include "math/portable_stream.h"
#include "samedice/variates.h"

namespace samedice::math {

// An element's blocks, one for each attempt. Each is the counter of the next.
class Attempts {
 public:
  SAMEDICE_INLINE Attempts(const PortableStream& stream, std::uint64_t position)
      : seed_(stream.seed), rounds_(stream.rounds), next_(stream.counter(Use::variate, position)) {}

  SAMEDICE_INLINE Block next() {
    const Block block = philox(seed_, next_, rounds_);
    next_ = {block.w[0] | std::uint64_t{block.w[1]} << 32,
             block.w[2] | std::uint64_t{block.w[3]} << 32};
    return block;
  }

 private:
  std::uint64_t seed_;
  int rounds_;
  Counter next_;
};

SAMEDICE_INLINE double unit_at(const Block& block, int word) {
  return open_unit<double>(block.w[word]);
}
SAMEDICE_INLINE double normal_of(const Block& block) {
  return portable_normals<double>(block.w[0], block.w[1]).even;
}

// Marsaglia and Tsang, "A simple method for generating gamma variables", 2000.
SAMEDICE_INLINE double gamma_variate(Attempts attempts, double shape) {
  const double d = (shape < 1 ? shape + 1 : shape) - 1.0 / 3;
  const double c = 1 / (3 * __builtin_sqrt(d));
  for (;;) {
    const Block block = attempts.next();
    const double z = normal_of(block);
    const double root = 1 + c * z;
    const double v = root * root * root;
    if (v <= 0) continue;
    if (portable_log(unit_at(block, 2)) >= 0.5 * z * z + d * (1 - v + portable_log(v))) continue;
    return shape < 1 ? d * v * portable_exp(portable_log(unit_at(block, 3)) / shape) : d * v;
  }
}

// Inversion, for a mean below 10. `mass` is that of 0, and ratio(k) that of k over that of k - 1.
template <class Ratio>
SAMEDICE_INLINE double search_masses(Attempts attempts, double mass, double most, Ratio ratio) {
  double rest = unit_at(attempts.next(), 0);
  double k = 0;
  for (; rest > mass && k < most; mass *= ratio(k += 1)) rest -= mass;
  return k;
}

// Hoermann's transformed rejection (1993), with the constants of his PTRS or BTRS.
struct Hat {
  double a, b, centre, squeeze, height, most;
};

template <class LogMass>
SAMEDICE_INLINE double reject_under(Attempts attempts, const Hat& hat, LogMass log_mass) {
  for (;;) {
    const Block block = attempts.next();
    const double u = unit_at(block, 0) - 0.5;
    const double v = unit_at(block, 1);
    const double edge = 0.5 - __builtin_fabs(u);
    const double k = __builtin_floor((2 * hat.a / edge + hat.b) * u + hat.centre);
    if (k < 0 || k > hat.most) continue;
    if (edge >= 0.07 && v <= hat.squeeze) return k;
    if (portable_log(v * hat.height / (hat.a / (edge * edge) + hat.b)) <= log_mass(k)) return k;
  }
}

SAMEDICE_INLINE double poisson_variate(Attempts attempts, double rate) {
  if (rate < 10) {
    return search_masses(attempts, portable_exp(-rate), 100, [=](double k) { return rate / k; });
  }
  const double b = 0.931 + 2.53 * __builtin_sqrt(rate);
  const Hat hat{-0.059 + 0.02483 * b,        b,      rate + 0.43, 0.9277 - 3.6224 / (b - 2),
                1.1239 + 1.1328 / (b - 3.4), 0x1p100};
  return reject_under(attempts, hat,
                      [=](double k) { return k * portable_log(rate) - rate - log_factorial(k); });
}

// For p of at most 1/2.
SAMEDICE_INLINE double binomial_variate(Attempts attempts, double n, double p) {
  const double odds = p / (1 - p);
  if (n * p < 10) {
    return search_masses(attempts, portable_exp(n * portable_log_complement(p)), n < 100 ? n : 100,
                         [=](double k) { return odds * (n - k + 1) / k; });
  }
  const double spread = __builtin_sqrt(n * p * (1 - p));
  const double b = 1.15 + 2.53 * spread;
  const Hat hat{-0.0873 + 0.0248 * b + 0.01 * p, b, n * p + 0.5, 0.92 - 4.2 / b,
                (2.83 + 5.1 / b) * spread,       n};
  const double mode = __builtin_floor((n + 1) * p);
  return reject_under(attempts, hat, [=](double k) {
    return log_factorial(mode) + log_factorial(n - mode) - log_factorial(k) - log_factorial(n - k) +
           (k - mode) * portable_log(odds);
  });
}

// Whether parameter 0 or 1 of a law may have this value.
SAMEDICE_INLINE bool is_allowed(Law law, int parameter, double value) {
  const bool located = law == Law::cauchy || law == Law::log_normal;
  if (located) return value - value == 0 && (parameter == 0 || value > 0);
  if (law == Law::geometric) return value > 0 && value <= 1;
  if (law == Law::gamma) return value >= 0 && value <= 0x1p1000;
  return value >= 0 && value <= (parameter == 0 ? 0x1p63 : 1);
}

SAMEDICE_INLINE bool has_two_parameters(Law law) {
  return law == Law::binomial || law == Law::cauchy || law == Law::log_normal;
}

// `least` is the least normal number of the result's type, which PyTorch's gamma never goes below.
SAMEDICE_INLINE double variate(Law law, Attempts attempts, double a, double b, double least) {
  if (law == Law::poisson) return poisson_variate(attempts, a);
  if (law == Law::gamma) {
    const double x = gamma_variate(attempts, a);
    return x > least ? x : least;
  }
  if (law == Law::binomial) {
    const double n = __builtin_floor(a);
    const double fewer = binomial_variate(attempts, n, b > 0.5 ? 1 - b : b);
    return b > 0.5 ? n - fewer : fewer;
  }
  const Block block = attempts.next();
  if (law == Law::log_normal) return portable_exp(a + b * normal_of(block));
  if (law == Law::cauchy) {
    const NormalPair<double> point = polar_word(1.0, block.w[0]);
    return a + b * (point.even / point.odd);
  }
  return a == 1 ? 1 : __builtin_ceil(portable_log(unit_at(block, 0)) / portable_log_complement(a));
}

}  // namespace samedice::math
