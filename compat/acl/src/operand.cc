#include "operand.h"

#include <algorithm>
#include <string>

#include "device_memory.h"
#include "handles.h"
#include "status.h"

namespace samedice::acl {
namespace {

DType dtype_of(aclDataType type) {
  switch (type) {
    case ACL_FLOAT16:
      return DType::f16;
    case ACL_BF16:
      return DType::bf16;
    case ACL_UINT8:
      return DType::u8;
    case ACL_INT64:
      return DType::i64;
    default:
      return DType::f32;
  }
}

// Formats that only name the axes of an ordinary strided tensor. Frameworks choose them by rank.
bool is_plain(aclFormat format) {
  constexpr aclFormat plain[] = {ACL_FORMAT_ND,    ACL_FORMAT_NC,   ACL_FORMAT_NCL,
                                 ACL_FORMAT_NCHW,  ACL_FORMAT_NHWC, ACL_FORMAT_HWCN,
                                 ACL_FORMAT_NCDHW, ACL_FORMAT_NDHWC};
  return std::ranges::find(plain, format) != std::end(plain);
}

std::string listed(std::initializer_list<aclDataType> types) {
  std::string text;
  for (const aclDataType& type : types) {
    if (!text.empty()) text += &type + 1 == types.end() ? " or " : ", ";
    text += type_name(type);
  }
  return text;
}

std::string its(const char* property, const char* name) {
  return std::string("the ") + property + " of " + name;
}

}  // namespace

Operand::Operand(const Argument& argument) : argument_(argument) {
  if (argument.handle == nullptr) return;
  tensor_ = find_handle<Tensor>(argument.handle, argument.name, aclnn_codes);
  bind(tensor_->data);
}

bool Operand::is_absent() const {
  return !tensor_ || (tensor_->shape.size() == 1 && tensor_->shape[0] == 0);
}

const Layout& Operand::use(std::initializer_list<aclDataType> types) {
  require_pointer(handle(), name(), aclnn_codes);
  const Tensor& tensor = *tensor_;
  if (std::find(types.begin(), types.end(), tensor.type) == types.end()) {
    refuse(its("data type", name()), type_name(tensor.type), listed(types));
  }
  if (!is_plain(tensor.format)) {
    refuse(its("format", name()), std::to_string(tensor.format),
           "ACL_FORMAT_ND, or another format without tiles");
  }
  if (tensor.shape.size() > max_rank) {
    refuse(its("number of dimensions", name()), std::to_string(tensor.shape.size()), "at most 8");
  }
  const Dims shape(tensor.shape);
  try {
    layout_ = Layout(dtype_of(tensor.type), shape,
                     tensor.strides.empty() ? row_major_strides(shape) : Dims(tensor.strides));
    if (layout_.size() > 0) measure();
  } catch (const Error& error) {
    throw Failure(ACLNN_ERR_PARAM_INVALID, std::string(name()) + ": " + error.what());
  }
  used_ = true;
  return layout_;
}

void Operand::measure() {
  // 128 bits hold any sum of eight products of a size and a stride.
  __extension__ using Wide = __int128;
  Wide lowest = tensor_->offset;
  Wide highest = tensor_->offset;
  for (int axis = 0; axis < layout_.rank(); ++axis) {
    const Wide reach = Wide{layout_.shape[axis] - 1} * layout_.strides[axis];
    (reach < 0 ? lowest : highest) += reach;
  }
  if (lowest <= -max_elements / 2 || highest >= max_elements / 2) {
    throw Failure(ACLNN_ERR_PARAM_INVALID,
                  std::string(name()) + " has shape " + to_string(layout_.shape) + ", strides " +
                      to_string(layout_.strides) + " and offset " +
                      std::to_string(tensor_->offset) + ", which overflow the address space");
  }
  lowest_byte_ = static_cast<std::int64_t>(lowest) * size_of(layout_.dtype);
  bytes_ = static_cast<std::size_t>((highest - lowest + 1) * size_of(layout_.dtype));
}

void Operand::use_like(const Operand& other, const Dims& shape) {
  use({other.tensor_->type});
  require_shape(shape);
}

void Operand::require_shape(const Dims& shape) const {
  if (layout_.shape != shape) {
    refuse(its("shape", name()), to_string(layout_.shape), to_string(shape));
  }
}

View Operand::view() const {
  if (!is_bound() || bytes_ == 0) return {storage_, layout_};
  return {storage_ + tensor_->offset * size_of(layout_.dtype), layout_};
}

std::optional<View> Operand::view_if_used() const {
  return used_ ? std::optional(view()) : std::nullopt;
}

void Operand::check_memory() const {
  if (bytes_ == 0) return;
  if (!is_bound()) {
    throw Failure(ACLNN_ERR_PARAM_NULLPTR,
                  its("data address", name()) + " is null; bind one with aclSetTensorAddr");
  }
  check_reachable(name(), storage_, aclnn_codes);
  if (allocations().find(storage_))
    return check_range(name(), storage_, bytes_, aclnn_codes, lowest_byte_);
  // Memory from elsewhere: only the descriptor can say how much of it there is.
  if (tensor_->storage_shape.empty()) return;
  double stored = static_cast<double>(size_of(layout_.dtype));
  for (const std::int64_t size : tensor_->storage_shape) stored *= static_cast<double>(size);
  const std::int64_t end = lowest_byte_ + static_cast<std::int64_t>(bytes_);
  if (lowest_byte_ < 0 || static_cast<double>(end) > stored) {
    throw Failure(ACLNN_ERR_PARAM_INVALID,
                  std::string(name()) + " runs past its storage: it needs bytes " +
                      std::to_string(lowest_byte_) + " to " + std::to_string(end) +
                      ", and storageDims describe " + to_text(stored));
  }
}

bool Operand::overlaps(const void* address, std::size_t bytes) const {
  if (!is_bound() || bytes_ == 0 || bytes == 0) return false;
  const auto mine = reinterpret_cast<std::uintptr_t>(storage_ + lowest_byte_);
  const auto theirs = reinterpret_cast<std::uintptr_t>(address);
  return mine < theirs + bytes && theirs < mine + bytes_;
}

bool Operand::overlaps(const Operand& other) const {
  return other.is_bound() && overlaps(other.storage_ + other.lowest_byte_, other.bytes_);
}

Operands find_operands(std::initializer_list<Argument> arguments) {
  // A null pointer is reported ahead of any other mistake.
  for (const Argument& argument : arguments) {
    if (argument.role == Role::input || argument.role == Role::output) {
      require_pointer(argument.handle, argument.name, aclnn_codes);
    }
  }
  return {arguments.begin(), arguments.end()};
}

}  // namespace samedice::acl
