// Reads array descriptors directly: nb::ndarray costs 2 us an argument and lacks NumPy's bfloat16.
#include "array.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/string_view.h>

#include <string>

namespace samedice::python {
namespace {

// DLPack's DLManagedTensorVersioned. The older DLManagedTensor simply starts with its tensor.
struct VersionedTensor {
  std::uint32_t major;
  std::uint32_t minor;
  void* manager;
  void (*deleter)(VersionedTensor*);
  std::uint64_t flags;
  nb::dlpack::dltensor tensor;
};
constexpr std::uint64_t dlpack_read_only = 1;

// NumPy's PyArrayInterface.
struct ArrayInterface {
  int two;
  int rank;
  char kind;
  int item_size;
  int flags;
  Py_intptr_t* shape;
  Py_intptr_t* strides;
  void* data;
};
constexpr int numpy_native_order = 0x200;
constexpr int numpy_writable = 0x400;

struct Array {
  View view;
  bool writable = true;
  nb::dlpack::device device{nb::device::cpu::value, 0};
};

[[noreturn]] void refuse(Error::Kind kind, const char* name, const std::string& complaint) {
  throw Error(kind, std::string(name) + " " + complaint);
}

// `kind` is NumPy's letter, with 'B' added for bfloat16.
std::optional<DType> find_dtype(char kind, int bits) {
  if (kind == 'f' && bits == 32) return DType::f32;
  if (kind == 'f' && bits == 16) return DType::f16;
  if (kind == 'f' && bits == 64) return DType::f64;
  if (kind == 'B' && bits == 16) return DType::bf16;
  if (kind == 'i' && bits == 64) return DType::i64;
  if (kind == 'i' && bits == 32) return DType::i32;
  if (kind == 'u' && bits == 32) return DType::u32;
  if (kind == 'u' && bits == 8) return DType::u8;
  return std::nullopt;
}

char kind_of(nb::dlpack::dtype dtype) {
  switch (static_cast<nb::dlpack::dtype_code>(dtype.code)) {
    case nb::dlpack::dtype_code::Int:
      return 'i';
    case nb::dlpack::dtype_code::UInt:
      return 'u';
    case nb::dlpack::dtype_code::Float:
      return 'f';
    case nb::dlpack::dtype_code::Bfloat:
      return 'B';
    default:
      return '?';
  }
}

[[noreturn]] void refuse_dtype(const char* name, const std::string& dtype) {
  refuse(Error::Kind::type, name, "has the unsupported element type " + dtype);
}

void check_rank(const char* name, std::int64_t rank) {
  if (rank > max_rank) {
    refuse(Error::Kind::value, name,
           "has " + std::to_string(rank) + " dimensions; at most " + std::to_string(max_rank) +
               " are allowed");
  }
}

View from_dlpack(const char* name, const nb::dlpack::dltensor& tensor) {
  const auto dtype = find_dtype(kind_of(tensor.dtype), tensor.dtype.bits);
  if (!dtype || tensor.dtype.lanes != 1) {
    refuse_dtype(name, "with DLPack code " + std::to_string(tensor.dtype.code) + " and " +
                           std::to_string(tensor.dtype.bits) + " bits");
  }
  check_rank(name, tensor.ndim);
  const auto rank = static_cast<std::size_t>(tensor.ndim);
  const Dims shape(std::span<const std::int64_t>(tensor.shape, rank));
  const Dims strides = tensor.strides ? Dims(std::span<const std::int64_t>(tensor.strides, rank))
                                      : row_major_strides(shape);
  void* data = tensor.data ? static_cast<char*>(tensor.data) + tensor.byte_offset : nullptr;
  return {data, Layout(*dtype, shape, strides)};
}

Array from_capsule(const char* name, PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, "dltensor")) {
    const auto* tensor =
        static_cast<nb::dlpack::dltensor*>(PyCapsule_GetPointer(capsule, "dltensor"));
    return {from_dlpack(name, *tensor), true, tensor->device};
  }
  if (PyCapsule_IsValid(capsule, "dltensor_versioned")) {
    const auto* managed =
        static_cast<VersionedTensor*>(PyCapsule_GetPointer(capsule, "dltensor_versioned"));
    if (managed->major == 1) {
      return {from_dlpack(name, managed->tensor), (managed->flags & dlpack_read_only) == 0,
              managed->tensor.device};
    }
  }
  refuse(Error::Kind::type, name, "is not an unused DLPack capsule of version 0 or 1");
}

Array from_numpy(const char* name, nb::handle array) {
  const nb::object capsule = array.attr("__array_struct__");
  const auto* interface =
      static_cast<ArrayInterface*>(PyCapsule_GetPointer(capsule.ptr(), nullptr));
  if (!interface) throw nb::python_error();

  const auto dtype_name = [&] {
    const nb::object type = array.attr("dtype");
    return std::string(nb::str(nb::handle(type)).c_str());
  };
  auto dtype = find_dtype(interface->kind, 8 * interface->item_size);
  if (!dtype && dtype_name() == "bfloat16") dtype = DType::bf16;
  if (!dtype || (interface->flags & numpy_native_order) == 0) refuse_dtype(name, dtype_name());
  check_rank(name, interface->rank);

  Dims shape;
  Dims strides;
  for (int axis = 0; axis < interface->rank; ++axis) {
    if (interface->shape[axis] > 1 && interface->strides[axis] % interface->item_size != 0) {
      refuse(Error::Kind::value, name, "has a stride that is not a whole number of elements");
    }
    shape.push_back(interface->shape[axis]);
    strides.push_back(interface->strides[axis] / interface->item_size);
  }
  return {View(interface->data, Layout(*dtype, shape, strides)),
          (interface->flags & numpy_writable) != 0};
}

void check_device(const char* name, nb::dlpack::device device, const Place& place) {
  constexpr int pinned_host = 3;  // kDLCUDAHost
  const int type = device.device_type;
  const bool on_host = type == nb::device::cpu::value || type == pinned_host;
  const bool on_gpu = type == nb::device::cuda::value;
  if (place ? on_gpu && device.device_id == place->device : on_host) return;
  std::string found = "on DLPack device type " + std::to_string(type);
  if (on_host) found = "in CPU memory";
  if (on_gpu) found = "on cuda:" + std::to_string(device.device_id);
  refuse(Error::Kind::value, name,
         "is " + found + "; it must be " +
             (place ? "on cuda:" + std::to_string(place->device) : "in CPU memory"));
}

Array describe(const char* name, nb::handle array, const Place& place) {
  Array found =
      PyCapsule_CheckExact(array.ptr()) ? from_capsule(name, array.ptr()) : from_numpy(name, array);
  check_device(name, found.device, place);
  return found;
}

std::size_t byte_count(const char* name, const Layout& layout) {
  if (layout.dtype != DType::u8) {
    refuse(Error::Kind::type, name,
           "is " + std::string(name_of(layout.dtype)) + "; it must be uint8");
  }
  if (layout.rank() != 1 || (layout.shape[0] > 1 && layout.strides[0] != 1)) {
    refuse(Error::Kind::value, name,
           "has shape " + to_string(layout.shape) + " and strides " + to_string(layout.strides) +
               "; it must be contiguous, with one dimension");
  }
  return static_cast<std::size_t>(layout.shape[0]);
}

// (address, element type, shape, strides in bytes, whether it is writable)
nb::tuple memory_of(const char* name, nb::handle array) {
  const auto [view, writable, device] = describe(name, array, {});
  nb::list shape;
  nb::list strides;
  for (int axis = 0; axis < view.rank(); ++axis) {
    shape.append(view.shape[axis]);
    strides.append(view.strides[axis] * size_of(view.dtype));
  }
  return nb::make_tuple(reinterpret_cast<std::uintptr_t>(view.data), name_of(view.dtype),
                        nb::tuple(shape), nb::tuple(strides), writable);
}

}  // namespace

ConstView input_view(const char* name, nb::handle array, const Place& place) {
  return describe(name, array, place).view;
}

View output_view(const char* name, nb::handle array, const Place& place) {
  const Array found = describe(name, array, place);
  if (!found.writable) refuse(Error::Kind::value, name, "is read-only; it must be writable");
  return found.view;
}

std::optional<ConstView> optional_input_view(const char* name, nb::handle array,
                                             const Place& place) {
  return array.is_none() ? std::nullopt : std::optional(input_view(name, array, place));
}

std::optional<View> optional_output_view(const char* name, nb::handle array, const Place& place) {
  return array.is_none() ? std::nullopt : std::optional(output_view(name, array, place));
}

std::span<const std::uint8_t> input_bytes(const char* name, nb::handle array, const Place& place) {
  const ConstView view = input_view(name, array, place);
  return {static_cast<const std::uint8_t*>(view.data), byte_count(name, view)};
}

std::span<std::uint8_t> output_bytes(const char* name, nb::handle array, const Place& place) {
  const View view = output_view(name, array, place);
  return {static_cast<std::uint8_t*>(view.data), byte_count(name, view)};
}

std::span<RowSummary> summary_span(nb::handle array, const Place& place) {
  if (array.is_none()) return {};
  constexpr std::int64_t fields = sizeof(RowSummary) / sizeof(double);
  const View view = output_view("summaries", array, place);
  bool usable =
      view.dtype == DType::f64 && view.rank() > 0 && view.shape[view.rank() - 1] == fields;
  const Dims dense = row_major_strides(view.shape);
  for (int axis = 0; axis < view.rank() && view.size() > 0; ++axis) {
    usable = usable && (view.shape[axis] == 1 || view.strides[axis] == dense[axis]);
  }
  if (!usable) throw Error(Error::Kind::value, "summaries must be contiguous float64 of [..., 7]");
  return {static_cast<RowSummary*>(view.data), static_cast<std::size_t>(view.size() / fields)};
}

Dims to_dims(const char* name, const std::vector<std::int64_t>& values) {
  check_rank(name, static_cast<std::int64_t>(values.size()));
  return Dims(values);
}

void bind_array(nb::module_& module) {
  module.def("memory_of", memory_of, nb::arg("name"), nb::arg("array"));
}

}  // namespace samedice::python
