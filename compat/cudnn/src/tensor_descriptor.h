#pragma once

#include <cudnn.h>

#include <cstddef>
#include <cstdint>
#include <string>

#include "samedice/view.h"

namespace samedice::cudnn {

struct TensorDescriptor {
  static constexpr char tag = 'T';

  cudnnDataType_t type = CUDNN_DATA_FLOAT;
  Dims shape;  // empty until the descriptor is set
  Dims strides;
  int channels_per_element = 1;  // more in the NCHW_VECT_C format

  // Refuses 2^31 elements or more, which overlapping strides can describe.
  std::int64_t count() const;
  // The bytes from the lowest element to the end of the highest.
  std::size_t span_bytes() const;
  // Where the lowest element lies from the first, in bytes.
  std::int64_t lowest_byte() const;
};

TensorDescriptor tensor_descriptor(const std::string& name, cudnnTensorDescriptor_t handle);

// "CUDNN_DATA_FLOAT" and so on, for the types that a descriptor can hold.
std::string name_of(cudnnDataType_t type);

}  // namespace samedice::cudnn
