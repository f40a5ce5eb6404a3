#include "descriptors.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "aclnn/acl_meta.h"
#include "handles.h"
#include "samedice/dtype.h"
#include "status.h"

namespace samedice::acl {
namespace {

struct TypeInfo {
  aclDataType type;
  const char* name;
  std::size_t bytes;
};

constexpr TypeInfo types[] = {
    {ACL_FLOAT, "ACL_FLOAT", 4},
    {ACL_FLOAT16, "ACL_FLOAT16", 2},
    {ACL_BF16, "ACL_BF16", 2},
    {ACL_DOUBLE, "ACL_DOUBLE", 8},
    {ACL_INT8, "ACL_INT8", 1},
    {ACL_UINT8, "ACL_UINT8", 1},
    {ACL_INT16, "ACL_INT16", 2},
    {ACL_UINT16, "ACL_UINT16", 2},
    {ACL_INT32, "ACL_INT32", 4},
    {ACL_UINT32, "ACL_UINT32", 4},
    {ACL_INT64, "ACL_INT64", 8},
    {ACL_UINT64, "ACL_UINT64", 8},
    {ACL_BOOL, "ACL_BOOL", 1},
    {ACL_STRING, "ACL_STRING", 0},
    {ACL_INT4, "ACL_INT4", 0},
    {ACL_UINT1, "ACL_UINT1", 0},
    {ACL_COMPLEX32, "ACL_COMPLEX32", 4},
    {ACL_COMPLEX64, "ACL_COMPLEX64", 8},
    {ACL_COMPLEX128, "ACL_COMPLEX128", 16},
};

const TypeInfo* info_of(aclDataType type) {
  for (const TypeInfo& info : types) {
    if (info.type == type) return &info;
  }
  return nullptr;
}

struct Scalar {
  static constexpr char tag = 'x';

  aclDataType type;
  std::vector<char> bytes;
};
using FloatArray = Array<float, 'f'>;
using BoolArray = Array<bool, 'b'>;
using TensorList = Array<const aclTensor*, 'T'>;
using ScalarList = Array<const aclScalar*, 'X'>;

// A count beyond these is a garbage argument, and reading that many values would crash.
constexpr std::uint64_t most_dimensions = 64;
constexpr std::uint64_t most_values = std::uint64_t{1} << 31;

template <class Element>
std::vector<Element> copy_of(const Element* values, std::uint64_t size, const char* name,
                             std::uint64_t most) {
  if (size == 0) return {};
  require_pointer(values, name, aclnn_codes);
  if (size > most) {
    refuse(std::string("the length of ") + name, std::to_string(size),
           "at most " + std::to_string(most));
  }
  return std::vector<Element>(values, values + size);
}

template <class Handle, class Make>
Handle* create(const char* function, const Make& make) {
  void* handle = nullptr;
  guarded(function, [&] {
    using Object = decltype(make());
    handle = handles<Object>().add(std::make_shared<Object>(make()));
  });
  return static_cast<Handle*>(handle);
}

template <class Handle, class Object, class Element>
Handle* create_array(const char* function, const Element* values, std::uint64_t size) {
  return create<Handle>(function,
                        [&] { return Object{copy_of(values, size, "values", most_values)}; });
}

// Null members stand for absent optional arguments.
template <class Handle, class List, class Member, class Element>
Handle* create_list(const char* function, const Element* values, std::uint64_t size) {
  return create<Handle>(function, [&] {
    List list{copy_of(values, size, "values", most_values)};
    for (const void* member : list.values) {
      if (member != nullptr) find_handle<Member>(member, "a member of the list", aclnn_codes);
    }
    return list;
  });
}

template <class Object>
aclnnStatus destroy(const char* function, const void* handle, const char* name) {
  return guarded(function, [&] {
    if (handle != nullptr) remove_handle<Object>(handle, name, aclnn_codes);
  });
}

}  // namespace

std::string type_name(aclDataType type) {
  const TypeInfo* info = info_of(type);
  return info != nullptr ? info->name : std::to_string(type);
}

}  // namespace samedice::acl

using namespace samedice::acl;

size_t aclDataTypeSize(aclDataType dataType) {
  const TypeInfo* info = info_of(dataType);
  return info != nullptr ? info->bytes : 0;
}

aclFloat16 aclFloatToFloat16(float value) { return samedice::Float16::from(value).bits; }
float aclFloat16ToFloat(aclFloat16 value) { return static_cast<float>(samedice::Float16{value}); }

aclTensor* aclCreateTensor(const int64_t* viewDims, uint64_t viewRank, aclDataType dataType,
                           const int64_t* strides, int64_t offset, aclFormat format,
                           const int64_t* storageDims, uint64_t storageRank, void* data) {
  return create<aclTensor>(__func__, [&] {
    return Tensor{
        .type = dataType,
        .format = format,
        .shape = copy_of(viewDims, viewRank, "viewDims", most_dimensions),
        .strides = copy_of(strides, strides != nullptr ? viewRank : 0, "strides", most_dimensions),
        .offset = offset,
        .storage_shape = copy_of(storageDims, storageDims != nullptr ? storageRank : 0,
                                 "storageDims", most_dimensions),
        .data = data,
    };
  });
}

aclnnStatus aclGetViewShape(const aclTensor* tensor, int64_t** viewDims, uint64_t* viewRank) {
  return guarded(__func__, [&] {
    const auto found = find_handle<Tensor>(tensor, "tensor", aclnn_codes);
    require_pointer(viewDims, "viewDims", aclnn_codes);
    require_pointer(viewRank, "viewRank", aclnn_codes);
    *viewDims = new int64_t[found->shape.size()];
    std::ranges::copy(found->shape, *viewDims);
    *viewRank = found->shape.size();
  });
}

aclnnStatus aclGetDataType(const aclTensor* tensor, aclDataType* dataType) {
  return guarded(__func__, [&] {
    require_pointer(dataType, "dataType", aclnn_codes);
    *dataType = find_handle<Tensor>(tensor, "tensor", aclnn_codes)->type;
  });
}

aclnnStatus aclGetFormat(const aclTensor* tensor, aclFormat* format) {
  return guarded(__func__, [&] {
    require_pointer(format, "format", aclnn_codes);
    *format = find_handle<Tensor>(tensor, "tensor", aclnn_codes)->format;
  });
}

aclScalar* aclCreateScalar(void* value, aclDataType dataType) {
  return create<aclScalar>(__func__, [&] {
    const size_t bytes = aclDataTypeSize(dataType);
    if (bytes == 0) refuse("dataType", type_name(dataType), "a defined aclDataType of whole bytes");
    return Scalar{dataType, copy_of(static_cast<const char*>(value), bytes, "value", bytes)};
  });
}

aclIntArray* aclCreateIntArray(const int64_t* values, uint64_t size) {
  return create_array<aclIntArray, IntArray>(__func__, values, size);
}

aclFloatArray* aclCreateFloatArray(const float* values, uint64_t size) {
  return create_array<aclFloatArray, FloatArray>(__func__, values, size);
}

aclBoolArray* aclCreateBoolArray(const bool* values, uint64_t size) {
  return create_array<aclBoolArray, BoolArray>(__func__, values, size);
}

aclTensorList* aclCreateTensorList(const aclTensor* const* values, uint64_t size) {
  return create_list<aclTensorList, TensorList, Tensor>(__func__, values, size);
}

aclScalarList* aclCreateScalarList(const aclScalar* const* values, uint64_t size) {
  return create_list<aclScalarList, ScalarList, Scalar>(__func__, values, size);
}

aclnnStatus aclDestroyTensor(const aclTensor* tensor) {
  return destroy<Tensor>(__func__, tensor, "tensor");
}

aclnnStatus aclDestroyScalar(const aclScalar* scalar) {
  return destroy<Scalar>(__func__, scalar, "scalar");
}

aclnnStatus aclDestroyIntArray(const aclIntArray* array) {
  return destroy<IntArray>(__func__, array, "array");
}

aclnnStatus aclDestroyFloatArray(const aclFloatArray* array) {
  return destroy<FloatArray>(__func__, array, "array");
}

aclnnStatus aclDestroyBoolArray(const aclBoolArray* array) {
  return destroy<BoolArray>(__func__, array, "array");
}

aclnnStatus aclDestroyTensorList(const aclTensorList* list) {
  return destroy<TensorList>(__func__, list, "list");
}

aclnnStatus aclDestroyScalarList(const aclScalarList* list) {
  return destroy<ScalarList>(__func__, list, "list");
}
