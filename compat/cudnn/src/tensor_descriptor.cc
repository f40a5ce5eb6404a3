#include "tensor_descriptor.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "status.h"
#include "table.h"

namespace samedice::cudnn {
namespace {

using Descriptors = Table<TensorDescriptor>;

struct Type {
  const char* name;
  int bytes;
  int lanes;
};

// In the order of cudnnDataType_t.
constexpr std::array<Type, 10> types{{{"FLOAT", 4, 1},
                                      {"DOUBLE", 8, 1},
                                      {"HALF", 2, 1},
                                      {"INT8", 1, 1},
                                      {"INT32", 4, 1},
                                      {"INT8x4", 4, 4},
                                      {"UINT8", 1, 1},
                                      {"UINT8x4", 4, 4},
                                      {"INT8x32", 32, 32},
                                      {"BFLOAT16", 2, 1}}};

constexpr std::int64_t limit = std::int64_t{1} << 31;

Dims dims_of(const int* values, int rank) {
  Dims dims;
  for (int axis = 0; axis < rank; ++axis) dims.push_back(values[axis]);
  return dims;
}

// The shape in elements, each of which may hold several channels.
Dims element_shape(const TensorDescriptor& tensor) {
  Dims shape = tensor.shape;
  if (!shape.empty()) shape[1] /= tensor.channels_per_element;
  return shape;
}

// Elements from the lowest to the highest, or `limit` if that is less.
std::int64_t span(const TensorDescriptor& tensor) {
  const Dims shape = element_shape(tensor);
  std::int64_t elements = shape.empty() ? 0 : 1;
  for (int axis = 0; axis < shape.size(); ++axis) {
    elements = std::min(limit, elements + (shape[axis] - 1) * std::abs(tensor.strides[axis]));
  }
  return elements;
}

void check_type(cudnnDataType_t type) {
  if (type < 0 || type >= std::ssize(types)) {
    refuse("dataType is " + std::to_string(type) +
           "; it must be from CUDNN_DATA_FLOAT (0) to CUDNN_DATA_BFLOAT16 (9)");
  }
}

int vector_width(cudnnDataType_t type, int channels) {
  check_type(type);
  if (types[type].lanes > 1 && channels % types[type].lanes == 0) return types[type].lanes;
  refuse("CUDNN_TENSOR_NCHW_VECT_C needs a vector type whose width divides the channels, not " +
         name_of(type) + " with " + std::to_string(channels) + " channels");
}

// A descriptor with all but its strides.
TensorDescriptor shaped(cudnnDataType_t type, int rank, const int* dims) {
  check_type(type);
  if (rank < 2 || rank > CUDNN_DIM_MAX) {
    refuse("nbDims is " + std::to_string(rank) + "; it must be from 2 to 8",
           rank < 2 ? CUDNN_STATUS_BAD_PARAM : CUDNN_STATUS_NOT_SUPPORTED);
  }
  const Dims shape = dims_of(not_null("dimA", dims), rank);
  if (*std::min_element(shape.begin(), shape.end()) < 1) {
    refuse("the dimensions are " + to_string(shape) + "; each must be at least 1");
  }
  return {.type = type, .shape = shape, .strides = {}};
}

void check_strides(const TensorDescriptor& tensor) {
  for (int axis = 0; axis < tensor.shape.size(); ++axis) {
    if (tensor.strides[axis] == 0 && tensor.shape[axis] > 1) {
      refuse("the 32-bit strides are " + to_string(tensor.strides) + " for dimensions " +
             to_string(tensor.shape) + "; only a dimension of 1 may have a stride of 0");
    }
  }
  if (span(tensor) >= limit) {
    refuse("dimensions " + to_string(tensor.shape) +
               " reach over 2^31 elements or more; a tensor must span fewer",
           CUDNN_STATUS_NOT_SUPPORTED);
  }
}

TensorDescriptor strided(cudnnDataType_t type, int rank, const int* dims, const int* strides) {
  TensorDescriptor tensor = shaped(type, rank, dims);
  tensor.strides = dims_of(not_null("strideA", strides), rank);
  check_strides(tensor);
  return tensor;
}

TensorDescriptor packed(cudnnTensorFormat_t format, cudnnDataType_t type, int rank,
                        const int* dims) {
  if (format < CUDNN_TENSOR_NCHW || format > CUDNN_TENSOR_NCHW_VECT_C) {
    refuse("format is " + std::to_string(format) +
           "; it must be CUDNN_TENSOR_NCHW, _NHWC or _NCHW_VECT_C");
  }
  const bool vectors = format == CUDNN_TENSOR_NCHW_VECT_C && rank >= 2;
  const int width = vectors ? vector_width(type, not_null("dimA", dims)[1]) : 1;
  TensorDescriptor tensor = shaped(type, rank, dims);
  tensor.channels_per_element = width;
  const Dims shape = element_shape(tensor);
  tensor.strides = shape;
  // Wraps as in cuDNN, where a stride that wraps to 0 decides which status a huge tensor gets.
  std::uint32_t stride = 1;
  const auto place = [&](int axis) {
    tensor.strides[axis] = static_cast<std::int32_t>(stride);
    stride *= static_cast<std::uint32_t>(shape[axis]);
  };
  if (format == CUDNN_TENSOR_NHWC) place(1);
  for (int axis = rank - 1; axis >= 0; --axis) {
    if (axis != 1 || format != CUDNN_TENSOR_NHWC) place(axis);
  }
  check_strides(tensor);
  tensor.count();  // wrapped strides can make a huge tensor look small
  return tensor;
}

void set(cudnnTensorDescriptor_t handle, const TensorDescriptor& tensor) {
  *Descriptors::find("tensorDesc", handle) = tensor;
}

}  // namespace

std::int64_t TensorDescriptor::count() const {
  std::int64_t elements = 1;
  for (const std::int64_t size : element_shape(*this)) elements = std::min(limit, elements * size);
  if (elements < limit) return elements;
  refuse("dimensions " + to_string(shape) + " hold 2^31 elements or more; a tensor must have fewer",
         CUDNN_STATUS_NOT_SUPPORTED);
}

std::size_t TensorDescriptor::span_bytes() const { return span(*this) * types[type].bytes; }

std::int64_t TensorDescriptor::lowest_byte() const {
  std::int64_t lowest = 0;
  for (int axis = 0; axis < shape.size(); ++axis) {
    lowest += (shape[axis] - 1) * std::min<std::int64_t>(strides[axis], 0);
  }
  return lowest * types[type].bytes;
}

TensorDescriptor tensor_descriptor(const std::string& name, cudnnTensorDescriptor_t handle) {
  return *Descriptors::find(name, handle);
}

std::string name_of(cudnnDataType_t type) { return std::string("CUDNN_DATA_") + types[type].name; }

}  // namespace samedice::cudnn

using namespace samedice::cudnn;

cudnnStatus_t cudnnCreateTensorDescriptor(cudnnTensorDescriptor_t* tensorDesc) {
  return guarded(__func__, [&] { Descriptors::create("tensorDesc", tensorDesc); });
}

cudnnStatus_t cudnnDestroyTensorDescriptor(cudnnTensorDescriptor_t tensorDesc) {
  return guarded(__func__, [&] { Descriptors::destroy("tensorDesc", tensorDesc); });
}

cudnnStatus_t cudnnSetTensor4dDescriptor(cudnnTensorDescriptor_t tensorDesc,
                                         cudnnTensorFormat_t format, cudnnDataType_t dataType,
                                         int n, int c, int h, int w) {
  const int dims[] = {n, c, h, w};
  return guarded(__func__, [&] { set(tensorDesc, packed(format, dataType, 4, dims)); });
}

cudnnStatus_t cudnnSetTensor4dDescriptorEx(cudnnTensorDescriptor_t tensorDesc,
                                           cudnnDataType_t dataType, int n, int c, int h, int w,
                                           int nStride, int cStride, int hStride, int wStride) {
  const int dims[] = {n, c, h, w};
  const int strides[] = {nStride, cStride, hStride, wStride};
  return guarded(__func__, [&] { set(tensorDesc, strided(dataType, 4, dims, strides)); });
}

cudnnStatus_t cudnnSetTensorNdDescriptor(cudnnTensorDescriptor_t tensorDesc,
                                         cudnnDataType_t dataType, int nbDims, const int dimA[],
                                         const int strideA[]) {
  return guarded(__func__, [&] { set(tensorDesc, strided(dataType, nbDims, dimA, strideA)); });
}

cudnnStatus_t cudnnSetTensorNdDescriptorEx(cudnnTensorDescriptor_t tensorDesc,
                                           cudnnTensorFormat_t format, cudnnDataType_t dataType,
                                           int nbDims, const int dimA[]) {
  return guarded(__func__, [&] { set(tensorDesc, packed(format, dataType, nbDims, dimA)); });
}

cudnnStatus_t cudnnGetTensor4dDescriptor(cudnnTensorDescriptor_t tensorDesc,
                                         cudnnDataType_t* dataType, int* n, int* c, int* h, int* w,
                                         int* nStride, int* cStride, int* hStride, int* wStride) {
  return guarded(__func__, [&] {
    const TensorDescriptor tensor = tensor_descriptor("tensorDesc", tensorDesc);
    const std::array dims{not_null("n", n), not_null("c", c), not_null("h", h), not_null("w", w)};
    const std::array strides{not_null("nStride", nStride), not_null("cStride", cStride),
                             not_null("hStride", hStride), not_null("wStride", wStride)};
    *not_null("dataType", dataType) = tensor.type;
    for (int axis = 0; axis < 4; ++axis) {
      const bool present = axis < tensor.shape.size();
      *dims[axis] = present ? static_cast<int>(tensor.shape[axis]) : 0;
      *strides[axis] = present ? static_cast<int>(tensor.strides[axis]) : 0;
    }
  });
}

cudnnStatus_t cudnnGetTensorNdDescriptor(cudnnTensorDescriptor_t tensorDesc, int nbDimsRequested,
                                         cudnnDataType_t* dataType, int* nbDims, int dimA[],
                                         int strideA[]) {
  return guarded(__func__, [&] {
    const TensorDescriptor tensor = tensor_descriptor("tensorDesc", tensorDesc);
    not_null("dimA", dimA);
    not_null("strideA", strideA);
    not_null("nbDims", nbDims);
    *not_null("dataType", dataType) = tensor.type;
    *nbDims = tensor.shape.size();
    for (int axis = 0; axis < std::min(nbDimsRequested, tensor.shape.size()); ++axis) {
      dimA[axis] = static_cast<int>(tensor.shape[axis]);
      strideA[axis] = static_cast<int>(tensor.strides[axis]);
    }
  });
}

cudnnStatus_t cudnnGetTensorSizeInBytes(cudnnTensorDescriptor_t tensorDesc, size_t* size) {
  return guarded(__func__, [&] {
    const TensorDescriptor tensor = tensor_descriptor("tensorDesc", tensorDesc);
    *not_null("size", size) = tensor.span_bytes();
  });
}
