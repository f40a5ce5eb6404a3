// What the descriptor handles stand for. None of it changes after creation, so executors and
// queued work share it with the handle and outlive aclDestroyTensor.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "acl/acl_base.h"

namespace samedice::acl {

// As the caller gave it. Operators refuse what they cannot take, with their own status.
struct Tensor {
  static constexpr char tag = 't';

  aclDataType type;
  aclFormat format;
  std::vector<std::int64_t> shape;
  std::vector<std::int64_t> strides;  // empty means row-major
  std::int64_t offset;
  std::vector<std::int64_t> storage_shape;
  void* data;
};

template <class Element, char letter>
struct Array {
  static constexpr char tag = letter;

  std::vector<Element> values;
};
using IntArray = Array<std::int64_t, 'i'>;

// "ACL_FLOAT" and so on; the number, for an unknown type.
std::string type_name(aclDataType type);

}  // namespace samedice::acl
