#include "ops/check.h"

#include <algorithm>
#include <charconv>

#include "ops/overlap.h"

namespace samedice::ops {

std::string text(double value) {
  char digits[32];
  return {digits, std::to_chars(digits, digits + sizeof digits, value).ptr};
}

Check::Check(std::string_view op, bool check_only, const std::optional<Cuda>& cuda)
    : Check(op, check_only) {
  if (!cuda || check_only) return;
  const CudaDevices found = cuda::devices();
  if (found.count == 0) fail(Error::Kind::device, "cuda is set, but ", found.why_none);
  require(cuda->device >= -1 && cuda->device < found.count, "cuda.device is ", cuda->device,
          "; it must be in [0, ", found.count, "), or -1 for the current one");
  gpu_.emplace(*cuda);
  if (cuda->random_state != nullptr)
    input("cuda.random_state", {cuda->random_state, Layout(DType::i64, {2})});
  if (cuda->bad_targets != nullptr)
    input("cuda.bad_targets", {cuda->bad_targets, Layout(DType::i64, {})});
}

void Check::layout(std::string_view name, const Layout& layout) const {
  require(layout.strides.size() == layout.rank(), name, " has shape ", layout.shape,
          " and strides ", layout.strides, "; they must have the same length");
  if (layout.dtype > DType::u32) {
    fail(Error::Kind::type, name, " has type number ", static_cast<int>(layout.dtype),
         ", which is not a DType");
  }
  // In floating point, where nothing wraps.
  double count = 1;
  double reach = 0;
  for (int axis = 0; axis < layout.rank(); ++axis) {
    require(layout.shape[axis] >= 0, name, " has shape ", layout.shape,
            "; sizes must be at least 0");
    const auto size = static_cast<double>(std::max<std::int64_t>(layout.shape[axis], 1));
    count *= size;
    reach += (size - 1) * std::abs(static_cast<double>(layout.strides[axis]));
  }
  require(count < 0x1p60, name, " has shape ", layout.shape,
          "; a tensor must have fewer than 2^60 elements");
  require(reach * static_cast<double>(size_of(layout.dtype)) < 0x1p61, name, " has shape ",
          layout.shape, " and strides ", layout.strides, "; a view must span less than 2^61 bytes");
}

void Check::input(std::string_view name, const ConstView& view) const {
  layout(name, view);
  if (view.size() == 0) return;
  require(view.data != nullptr || check_only_, name, " has null data and shape ", view.shape,
          "; only an empty tensor may have no data");
  const auto stray = reinterpret_cast<std::uintptr_t>(view.data) & (size_of(view.dtype) - 1);
  require(stray == 0, name, " starts ", stray, " bytes past a boundary; ", view.dtype,
          " data must be aligned to ", size_of(view.dtype), " bytes");
  if (!gpu_) return;
  // A kernel that strays there would spoil every later CUDA call of the process.
  const std::string_view elsewhere = gpu_->out_of_reach(view.data);
  require(elsewhere.empty(), name, " is in ", elsewhere, "; with cuda set, it must be in GPU ",
          gpu_->index(), "'s");
}

void Check::output(std::string_view name, const ConstView& view) const {
  input(name, view);
  require(!overlaps_itself(view), name, " overlaps itself (shape ", view.shape, ", strides ",
          view.strides, "); every element of an output needs its own address");
}

void Check::dtype(std::string_view name, DType dtype, std::initializer_list<DType> allowed) const {
  if (std::find(allowed.begin(), allowed.end(), dtype) != allowed.end()) return;
  std::string list;
  for (const DType& each : allowed) {
    if (!list.empty()) list += &each + 1 == allowed.end() ? " or " : ", ";
    list += name_of(each);
  }
  fail(Error::Kind::type, name, " has type ", dtype, "; it must be ", list);
}

void Check::floating(std::string_view name, DType dtype) const {
  this->dtype(name, dtype, {DType::f32, DType::f16, DType::bf16, DType::f64});
}

void Check::shape(std::string_view name, const Dims& shape, const Dims& wanted,
                  std::string_view source) const {
  require(shape == wanted, name, " has shape ", shape, "; it must be ", wanted, ", ", source);
}

ConstView Check::broadcast_to(std::string_view name, const ConstView& view, const Dims& shape,
                              std::string_view source) const {
  ConstView spread = broadcast(view.data, view.dtype, shape);
  const int missing = spread.rank() - view.rank();
  for (int axis = 0; axis < view.rank(); ++axis) {
    const std::int64_t size = view.shape[axis];
    require(missing >= 0 && (size == 1 || size == shape[missing + axis]), name, " has shape ",
            view.shape, "; it must broadcast to ", shape, ", ", source);
    if (size != 1) spread.strides[missing + axis] = view.strides[axis];
  }
  return spread;
}

View Check::workspace(const Cuda& cuda, std::int64_t bytes, std::string_view source) const {
  const std::span<std::byte> given = cuda.workspace;
  require(given.size() >= static_cast<std::size_t>(bytes), "cuda.workspace has ", given.size(),
          " bytes; it must have the ", bytes, " that ", source, " gives");
  const auto stray = reinterpret_cast<std::uintptr_t>(given.data()) % 16;
  require(stray == 0, "cuda.workspace starts ", stray,
          " bytes past a boundary; it must be aligned to 16");
  const View used{given.data(), Layout(DType::u8, {bytes})};
  output("cuda.workspace", used);
  return used;
}

void Check::disjoint(std::string_view name, const ConstView& view, std::string_view other_name,
                     const ConstView& other) const {
  require(!overlap(view, other), name, " overlaps ", other_name, "; they must share no memory");
}

void Check::in_place_or_disjoint(std::string_view name, const ConstView& view,
                                 std::string_view other_name, const ConstView& other) const {
  require(same_elements(view, other) || !overlap(view, other), name, " partly overlaps ",
          other_name, "; it must be the very same view, or share no memory with it");
}

}  // namespace samedice::ops
