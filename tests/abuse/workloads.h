// Short jobs that between them use every operator and layer.
#pragma once

#include <cstdint>
#include <vector>

namespace samedice::test {

// All the memory that a job needs, so that any allocation is the library's.
struct Arrays {
  Arrays(std::int64_t rows, std::int64_t columns);

  std::int64_t rows, columns;
  std::vector<float> x, out, per_row;
  std::vector<std::int64_t> target;
  std::vector<std::uint8_t> mask;

  friend bool operator==(const Arrays&, const Arrays&) = default;
};

struct Workload {
  const char* name;
  // Returns false, or throws std::bad_alloc, if the library reported a failure.
  bool (*run)(Arrays&);
};

extern const std::vector<Workload> workloads;

}  // namespace samedice::test
