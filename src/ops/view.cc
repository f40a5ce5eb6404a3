#include "samedice/view.h"

#include "cpu/copy.h"
#include "cuda/back_end.h"
#include "ops/check.h"
#include "ops/overlap.h"
#include "plan/conversions.h"

namespace samedice {
namespace {

void checked_copy(const ConstView& input, const View& out, const std::optional<Cuda>& cuda) {
  const ops::Check check("copy", false, cuda);
  check.input("input", input);
  check.output("out", out);
  if (out.dtype != input.dtype && !plan::converts(input.dtype, out.dtype)) {
    check.fail(Error::Kind::type, "out has type ", out.dtype, "; for an input of type ",
               input.dtype,
               is_floating(input.dtype) ? " it must be floating"
                                        : " it must be that, a wider integer, or floating");
  }
  check.shape("out", out.shape, input.shape, "the input's");
  check.in_place_or_disjoint("out", out, "input", input);
  if (out.dtype == input.dtype && ops::same_elements(input, out)) return;
  cuda ? cuda::copy(input, out, *cuda) : cpu::copy(input, out);
}

}  // namespace

Dims::Dims(std::span<const std::int64_t> values) { assign(values); }

void Dims::refuse_rank(std::size_t rank) {
  ops::Check("samedice")
      .fail(Error::Kind::value, "a shape has ", rank, " dimensions; at most ", max_rank,
            " are allowed");
}

void Dims::push_back(std::int64_t value) {
  if (size_ == max_rank) refuse_rank(max_rank + 1);
  values_[size_++] = value;
}

Dims Dims::without(int axis) const {
  Dims rest;
  for (int k = 0; k < size_; ++k) {
    if (k != axis) rest.values_[rest.size_++] = values_[k];
  }
  return rest;
}

std::string to_string(const Dims& dims) {
  std::string result = "[";
  for (int k = 0; k < dims.size(); ++k) result += (k > 0 ? ", " : "") + std::to_string(dims[k]);
  return result + "]";
}

std::int64_t element_count(const Dims& shape) {
  // Zero counts as one at first, so that the strides of an empty tensor cannot overflow either.
  std::int64_t count = 1;
  bool empty = false;
  for (const std::int64_t size : shape) {
    empty = empty || size == 0;
    const bool fits = size >= 0 &&
                      !__builtin_mul_overflow(count, std::max<std::int64_t>(size, 1), &count) &&
                      count < max_elements;
    ops::Check("samedice")
        .require(fits, "shape is ", shape,
                 "; sizes must be at least 0, with fewer than 2^60 elements in all");
  }
  return empty ? 0 : count;
}

Dims row_major_strides(const Dims& shape) {
  element_count(shape);
  Dims strides = shape;
  std::int64_t inner = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    strides[axis] = inner;
    inner *= std::max<std::int64_t>(shape[axis], 1);
  }
  return strides;
}

void Layout::require_size(std::size_t elements) const {
  const std::int64_t count = size();
  ops::Check("samedice")
      .require(std::cmp_equal(count, elements), "shape is ", shape, ", which has ", count,
               " elements; it must have the range's ", elements);
}

void copy(const ConstView& input, const View& out) { checked_copy(input, out, std::nullopt); }

void copy(const ConstView& input, const View& out, const Cuda& cuda) {
  checked_copy(input, out, cuda);
}

}  // namespace samedice
