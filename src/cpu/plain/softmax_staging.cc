#include <cstdlib>

#include "cpu/softmax_kernels.h"
#include "math/convert.h"

namespace samedice::cpu {
namespace {

// Calls visit(offset in the matrix, offset in the buffer), in the matrix's memory order.
template <class Visit>
void for_each_cell(const Matrix& matrix, std::int64_t pitch, Visit visit) {
  const int inner = std::abs(matrix.strides[0]) < std::abs(matrix.strides[1]) ? 0 : 1;
  const int outer = 1 - inner;
  const std::int64_t steps[2] = {pitch, 1};
  for (std::int64_t i = 0; i < matrix.size[outer]; ++i) {
    for (std::int64_t j = 0; j < matrix.size[inner]; ++j) {
      visit(i * matrix.strides[outer] + j * matrix.strides[inner],
            i * steps[outer] + j * steps[inner]);
    }
  }
}

template <class Real, class T>
void gather(const void* from, const Matrix& matrix, Real* to, std::int64_t pitch) {
  for_each_cell(matrix, pitch, [=](std::int64_t cell, std::int64_t slot) {
    to[slot] = static_cast<Real>(math::widen(static_cast<const T*>(from)[cell]));
  });
}

template <class Real, class T>
void scatter(const Real* from, std::int64_t pitch, void* to, const Matrix& matrix) {
  for_each_cell(matrix, pitch, [=](std::int64_t cell, std::int64_t slot) {
    static_cast<T*>(to)[cell] = math::narrow<T>(from[slot]);
  });
}

template <class Real, class... T>
constexpr StagingKernels<Real> table_of{{gather<Real, T>...}, {scatter<Real, T>...}};

}  // namespace

template <>
const StagingKernels<float>& kernels_for<StagingKernels<float>, Isa::plain>() {
  return table_of<float, float, Float16, BFloat16, double>;
}

template <>
const StagingKernels<double>& kernels_for<StagingKernels<double>, Isa::plain>() {
  return table_of<double, float, Float16, BFloat16, double>;
}

}  // namespace samedice::cpu
