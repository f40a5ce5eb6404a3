// Cases timed by Google Benchmark, and a closing table of their ratios.
//
// A file registers its own with:  const bool registered = [] { add(...); ...; return true; }();
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "samedice/view.h"

namespace samedice::bench {

// The size of the out-of-cache cases, and of those that stay in cache.
inline constexpr std::int64_t large = 25'000'000;
inline constexpr std::int64_t small = 49'152;

using Work = std::function<void()>;

// `prepare` sets the case up, checks its result with require(), and returns the work to time.
// Times are reported for each of `elements`.
void add(const std::string& name, std::int64_t elements, const std::function<Work()>& prepare,
         int threads = 1);

// Rows of the closing table: a case's time or speed over its baseline's, or its time alone.
void show_time(const std::string& name, const std::string& baseline);
void show_speed(const std::string& name, const std::string& baseline);
void show_nanoseconds(const std::string& name);

// Ends the run if a result is wrong.
void require(bool holds, const std::string& what);

// Memory shared by all cases, so that ratios compare the same pages: room for 128 MiB each, on a
// cache line. The input is filled with values in [-8, 8) that are never 0.
ConstView input(DType dtype, const Dims& shape);
View output(DType dtype, const Dims& shape);

// Element i of a contiguous floating tensor.
double value_at(const ConstView& view, std::int64_t i);

// Adds, once, "a copy" of such a tensor: a SIMD loop with ordinary loads and stores. Returns the
// case's name.
std::string copy_of(DType dtype, std::int64_t elements);

}  // namespace samedice::bench
