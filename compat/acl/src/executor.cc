#include "executor.h"

#include <cstring>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "device_memory.h"
#include "gpu.h"
#include "handles.h"
#include "stream.h"

namespace samedice::acl {
namespace {

struct Executor {
  static constexpr char tag = 'o';

  const char* name = nullptr;
  std::mutex mutex;
  // Queued work shares the plan, so rebinding replaces it instead of changing it.
  std::shared_ptr<const Plan> plan;
  bool repeatable = false;
};

std::shared_ptr<Executor> require(std::shared_ptr<Executor> executor, const aclOpExecutor* handle) {
  if (executor) return executor;
  if (!handles<Executor>().was_issued(handle))
    refuse_handle<Executor>(handle, "executor", aclnn_codes);
  throw Failure(ACLNN_ERR_PARAM_INVALID,
                "executor has already been used or destroyed; a launch uses it up, unless "
                "aclSetAclOpExecutorRepeatable came first");
}

std::shared_ptr<Executor> find_executor(const aclOpExecutor* handle) {
  return require(handles<Executor>().find(handle), handle);
}

void remove_executor(const aclOpExecutor* handle) {
  require(handles<Executor>().remove(handle), handle);
}

void check_workspace(const Plan& plan, void* workspace, std::uint64_t size) {
  const std::uint64_t needed = plan.workspace_bytes;
  if (needed == 0) return;
  if (size < needed) {
    refuse("workspaceSize", std::to_string(size), "at least " + std::to_string(needed));
  }
  check_range("workspace", workspace, needed, aclnn_codes);
  check_reachable("workspace", workspace, aclnn_codes);
  for (const Operand& operand : plan.operands) {
    if (operand.overlaps(workspace, needed)) {
      throw Failure(ACLNN_ERR_PARAM_INVALID, std::string("workspace overlaps ") + operand.name());
    }
  }
}

void run(const Plan& plan, void* workspace) {
  if (gpu() == nullptr) return plan.kernel({plan.operands, workspace, false});
  gpu()->run([&](const Cuda& cuda) { plan.kernel({plan.operands, workspace, false, cuda}); });
}

enum class Among { tensors, inputs, outputs };

Operand& numbered(Operands& operands, Among among, std::size_t index) {
  std::size_t count = 0;
  for (Operand& operand : operands) {
    if (among != Among::tensors && operand.is_output() != (among == Among::outputs)) continue;
    if (count++ == index) return operand;
  }
  refuse("index", std::to_string(index), "below " + std::to_string(count) + " for this operator");
}

aclnnStatus rebind(const char* function, Among among, aclOpExecutor* handle, std::size_t index,
                   const aclTensor* tensor, void* data) {
  return guarded(function, [&] {
    const auto executor = find_executor(handle);
    const std::lock_guard lock(executor->mutex);
    auto plan = std::make_shared<Plan>(*executor->plan);
    Operand& operand = numbered(plan->operands, among, index);
    if (tensor == nullptr && operand.handle() == nullptr) return;
    find_handle<Tensor>(tensor, "tensor", aclnn_codes);
    if (tensor != operand.handle()) {
      throw Failure(ACLNN_ERR_PARAM_INVALID, "tensor is not the descriptor that was passed as " +
                                                 std::string(operand.name()) +
                                                 ", which has index " + std::to_string(index));
    }
    // Overlaps wait for the launch, since the other operands may be about to move too.
    operand.bind(data);
    operand.check_memory();
    executor->plan = std::move(plan);
  });
}

}  // namespace

aclOpExecutor* add_executor(const char* name, Plan plan) {
  for (const Operand& operand : plan.operands) {
    if (operand.is_bound()) operand.check_memory();
  }
  plan.kernel({plan.operands, nullptr, true});
  auto executor = std::make_shared<Executor>();
  executor->name = name;
  executor->plan = std::make_shared<Plan>(std::move(plan));
  return static_cast<aclOpExecutor*>(handles<Executor>().add(std::move(executor)));
}

aclnnStatus second_phase(const char* name, void* workspace, std::uint64_t workspace_size,
                         aclOpExecutor* handle, aclrtStream stream) {
  return guarded(name, [&] {
    const auto executor = find_executor(handle);
    if (std::strcmp(executor->name, name) != 0) {
      throw Failure(ACLNN_ERR_PARAM_INVALID,
                    std::string("executor was made for another operator, ") + executor->name);
    }
    std::unique_lock lock(executor->mutex);
    const std::shared_ptr<const Plan> plan = executor->plan;
    const bool repeatable = executor->repeatable;
    lock.unlock();

    // Memory may have been freed or rebound since phase one. A refusal keeps the executor.
    const auto found = find_stream(stream, aclnn_codes);
    for (const Operand& operand : plan->operands) operand.check_memory();
    check_workspace(*plan, workspace, workspace_size);
    plan->kernel({plan->operands, workspace, true});

    if (!repeatable) remove_executor(handle);
    const auto work = [plan, workspace] { run(*plan, workspace); };
    found->submit(name, plan->elements, work, aclnn_codes);
  });
}

}  // namespace samedice::acl

using namespace samedice::acl;

aclnnStatus aclSetAclOpExecutorRepeatable(aclOpExecutor* executor) {
  return guarded(__func__, [&] {
    const auto found = find_executor(executor);
    const std::lock_guard lock(found->mutex);
    found->repeatable = true;
  });
}

aclnnStatus aclDestroyAclOpExecutor(aclOpExecutor* executor) {
  return guarded(__func__, [&] {
    if (executor != nullptr) remove_executor(executor);
  });
}

aclnnStatus aclSetTensorAddr(aclOpExecutor* executor, size_t index, aclTensor* tensor, void* data) {
  return rebind(__func__, Among::tensors, executor, index, tensor, data);
}

aclnnStatus AclSetTensorAddr(aclOpExecutor* executor, size_t index, aclTensor* tensor, void* data) {
  return rebind(__func__, Among::tensors, executor, index, tensor, data);
}

aclnnStatus aclSetInputTensorAddr(aclOpExecutor* executor, size_t index, aclTensor* tensor,
                                  void* data) {
  return rebind(__func__, Among::inputs, executor, index, tensor, data);
}

aclnnStatus aclSetOutputTensorAddr(aclOpExecutor* executor, size_t index, aclTensor* tensor,
                                   void* data) {
  return rebind(__func__, Among::outputs, executor, index, tensor, data);
}
