// One tensor argument of an operator: its descriptor, checked and turned into a samedice view.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <vector>

#include "aclnn/acl_meta.h"
#include "descriptors.h"
#include "samedice/view.h"

namespace samedice::acl {

enum class Role { input, optional_input, output, optional_output };

struct Argument {
  const char* name;
  const aclTensor* handle;
  Role role;
};

class Operand {
 public:
  explicit Operand(const Argument& argument);

  const char* name() const { return argument_.name; }
  const aclTensor* handle() const { return argument_.handle; }
  bool is_output() const { return argument_.role >= Role::output; }
  // Clients pass null or a tensor of shape [0] for a z-loss tensor that they do not want.
  bool is_absent() const;

  // Checks the descriptor, which must be there and have one of `types`. Only an operand that has
  // been through this is touched by the operator, and has its memory checked.
  const Layout& use(std::initializer_list<aclDataType> types);
  const Layout& use_floating() { return use({ACL_FLOAT, ACL_FLOAT16, ACL_BF16}); }
  // use(), for the type of an operand in use and exactly this shape.
  void use_like(const Operand& other, const Dims& shape);
  void require_shape(const Dims& shape) const;

  // The data is null while no address is bound.
  View view() const;
  std::optional<View> view_if_used() const;

  void bind(void* storage) { storage_ = static_cast<char*>(storage); }
  // Throws if the tensor has no address, or leaves its allocation.
  void check_memory() const;
  bool is_bound() const { return storage_ != nullptr; }

  // These go by the range from the tensor's lowest byte to its highest.
  bool overlaps(const void* address, std::size_t bytes) const;
  bool overlaps(const Operand& other) const;

 private:
  void measure();

  Argument argument_;
  std::shared_ptr<const Tensor> tensor_;  // null for a null handle
  char* storage_ = nullptr;
  bool used_ = false;
  Layout layout_;
  std::int64_t lowest_byte_ = 0;  // from storage_
  std::size_t bytes_ = 0;         // 0 unless the operand is in use and has elements
};

// In the order of the operator's parameters, absent ones included.
using Operands = std::vector<Operand>;

Operands find_operands(std::initializer_list<Argument> arguments);

}  // namespace samedice::acl
