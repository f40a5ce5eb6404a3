// The distributions one element at a time, from their definitions. Shares no code with the library.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "samedice/random.h"

namespace samedice::test {

// Where each element, in row-major order, stands in its profile's stream.
std::vector<std::int64_t> reference_positions(const Layout& out, const RandomOptions& options);

// Element i of a whole tensor of n elements, below 2 GiB.
struct ReferenceElement {
  RandomOptions options;
  DType dtype;
  std::int64_t n, i;

  double rand() const;
  // For GPU profiles.
  double uniform(double low, double high) const;
  // Exact, and not yet rounded to the type.
  double randn() const;
  std::int64_t randint(std::int64_t low, std::int64_t high) const;
  // Of rate 1, and not yet rounded.
  double exponential() const;
  bool bernoulli(double p) const;
  bool bernoulli_each(double p) const;

 private:
  bool portable() const { return options.profile.family() == Profile::Family::portable; }
  std::array<std::uint32_t, 4> portable_block(std::uint64_t use) const;
  std::int64_t threads() const;
  std::array<std::uint32_t, 4> gpu_block(int per_block) const;
  double gpu_unit() const;
};

std::vector<double> reference_randperm(std::int64_t n, const RandomOptions& options);

}  // namespace samedice::test
