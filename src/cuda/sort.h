#pragma once

#include <cstdint>

#include "cuda/queue.h"

namespace samedice::cuda {

// Rows of `length` keys, each with an index that orders equal ones.
struct Pairs {
  std::uint64_t* keys;
  std::int64_t* indices;
  std::int64_t rows, length;
};

// Numbers each row's indices from 0, and then sorts the row, with the least key first.
void sort_rows(const Queue& queue, const Pairs& pairs);

}  // namespace samedice::cuda
