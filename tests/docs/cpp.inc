#include <cstring>
const std::int64_t rows = 2, columns = 3;
float pointer[6] = {}, values[10][12] = {};
const void* bytes = pointer;
const samedice::View x(values[0], {2, 4}), y(values[1], {2, 4});
const samedice::View grad_x(values[2], {2, 4}), grad_y(values[3], {2, 4});
const std::int64_t labels[3] = {0, 2, 1};
const samedice::View logits(values[4], {2, 3}), grad(values[5], {2, 3});
const samedice::ConstView target(labels, {2}), tokens(labels, {1, 3});
const samedice::View hidden(values[6], {1, 3, 4}), grad_hidden(values[7], {1, 3, 4});
const samedice::View weight(values[8], {3, 4}), grad_weight(values[9], {3, 4});
const int ranks = 1, count = 2, first = 0, classes = 3, comm = 0, MPI_DOUBLE = sizeof(double);
const auto MPI_Allgather = [](const void* from, int number, int size, void* to, auto...) {
  std::memcpy(to, from, number * size);  // what it does on one rank
};
