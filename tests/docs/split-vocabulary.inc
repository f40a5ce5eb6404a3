#include <cstring>
const int ranks = 1, rows = 2, first = 0, classes = 3, comm = 0, MPI_DOUBLE = sizeof(double);
const auto MPI_Allgather = [](const void* from, int count, int size, void* to, auto...) {
  std::memcpy(to, from, count * size);  // what it does on one rank
};
float values[2][6] = {};
const std::int64_t labels[2] = {0, 2};
const samedice::View logits(values[0], {2, 3}), grad(values[1], {2, 3});
const samedice::ConstView target(labels, {2});
