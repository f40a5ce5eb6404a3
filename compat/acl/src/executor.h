// The two phases that every aclnn operator has.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <utility>

#include "aclnn/acl_meta.h"
#include "operand.h"
#include "status.h"

namespace samedice::acl {

struct Call {
  const Operands& operands;
  void* workspace;
  bool check_only;  // as in samedice's options; addresses may then be null
  std::optional<Cuda> cuda{};
};

// What phase one works out. The kernel holds the scalar arguments by value.
struct Plan {
  explicit Plan(Operands tensors) : operands(std::move(tensors)) {}

  Operands operands;
  std::int64_t elements = 0;  // a measure of the work, which decides whether it may run inline
  std::uint64_t workspace_bytes = 0;
  std::function<void(const Call&)> kernel;
};

aclOpExecutor* add_executor(const char* name, Plan plan);

// `name` is the operator's, which is also that of its second phase.
template <class MakePlan>
aclnnStatus first_phase(const char* function, const char* name, std::uint64_t* workspace_size,
                        aclOpExecutor** executor, const MakePlan& make_plan) {
  return guarded(function, [&] {
    require_pointer(workspace_size, "workspaceSize", aclnn_codes);
    require_pointer(executor, "executor", aclnn_codes);
    Plan plan = make_plan();
    const std::uint64_t bytes = plan.workspace_bytes;
    *executor = add_executor(name, std::move(plan));
    *workspace_size = bytes;
  });
}

aclnnStatus second_phase(const char* name, void* workspace, std::uint64_t workspace_size,
                         aclOpExecutor* executor, aclrtStream stream);

}  // namespace samedice::acl
