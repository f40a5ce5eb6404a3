#include "operands.h"

#include <cstddef>
#include <memory>

#include "samedice/dropout.h"
#include "status.h"
#include "tensor_descriptor.h"

namespace samedice::cudnn {
namespace {

TensorDescriptor describe(const TensorArgument& tensor) {
  TensorDescriptor descriptor = tensor_descriptor(tensor.name + "desc", tensor.descriptor);
  if (descriptor.shape.empty()) refuse(tensor.name + "desc has not been set");
  not_null(tensor.name.c_str(), tensor.data);
  return descriptor;
}

DType dtype_for(cudnnDataType_t type) {
  switch (type) {
    case CUDNN_DATA_FLOAT:
      return DType::f32;
    case CUDNN_DATA_DOUBLE:
      return DType::f64;
    case CUDNN_DATA_HALF:
      return DType::f16;
    case CUDNN_DATA_BFLOAT16:
      return DType::bf16;
    default:
      refuse(
          "the data type is " + name_of(type) + "; dropout takes FLOAT, HALF, BFLOAT16 or DOUBLE",
          CUDNN_STATUS_NOT_SUPPORTED);
  }
}

// Without axes of size 1, whose strides mean nothing.
View view_of(const TensorArgument& tensor, const TensorDescriptor& descriptor) {
  View view(const_cast<void*>(tensor.data), Layout(dtype_for(descriptor.type), {}, {}));
  if (reinterpret_cast<std::uintptr_t>(view.data) % size_of(view.dtype) != 0) {
    refuse(tensor.name + " is misaligned; its address must be a multiple of " +
           std::to_string(size_of(view.dtype)));
  }
  for (int axis = 0; axis < descriptor.shape.size(); ++axis) {
    if (descriptor.shape[axis] == 1) continue;
    view.shape.push_back(descriptor.shape[axis]);
    view.strides.push_back(descriptor.strides[axis]);
  }
  return view;
}

bool is_packed(const Layout& layout) { return layout.strides == row_major_strides(layout.shape); }

}  // namespace

Operands::Operands(const TensorArgument& in, const TensorArgument& out) {
  const TensorDescriptor from = describe(in);
  const TensorDescriptor to = describe(out);
  if (from.type != to.type) {
    refuse(in.name + " is " + name_of(from.type) + " and " + out.name + " is " + name_of(to.type) +
           "; their data types must be equal");
  }
  if (from.count() != to.count()) {
    refuse(in.name + " has dimensions " + to_string(from.shape) + " and " + out.name + " has " +
           to_string(to.shape) + "; their element counts must be equal");
  }
  in_ = view_of(in, from);
  out_ = view_of(out, to);
  in_extent_ = {in.name, in.data, from.span_bytes(), from.lowest_byte()};
  out_extent_ = {out.name, out.data, to.span_bytes(), to.lowest_byte()};
  if (in.data == out.data && (in_.shape != out_.shape || in_.strides != out_.strides)) {
    refuse(in.name + " and " + out.name + " are one pointer, with strides " +
           to_string(from.strides) + " and " + to_string(to.strides) +
           "; in place, their dimensions and strides must be equal");
  }
  if (is_packed(in_)) {
    in_ = ConstView(in_.data, Layout(in_.dtype, out_.shape));
  } else if (is_packed(out_)) {
    out_ = View(out_.data, Layout(out_.dtype, in_.shape));
  }
}

void Operands::check() const {
  // An input of another shape is copied first, so only the output can be at fault.
  dropout(in_.shape == out_.shape ? in_ : ConstView(out_), out_, {.check_only = true});
}

void Operands::apply(cudaStream_t stream, const Operator& op) const {
  if (in_.shape == out_.shape) return op(in_, out_);
  // Both are strided, in different shapes.
  const auto packed = scratch(count() * size_of(in_.dtype), stream);
  const View as_input(packed.get(), Layout(in_.dtype, in_.shape));
  const std::optional<Cuda> cuda = cuda_for(stream);
  cuda ? copy(in_, as_input, *cuda) : copy(in_, as_input);
  op(ConstView(packed.get(), Layout(in_.dtype, out_.shape)), out_);
}

}  // namespace samedice::cudnn
