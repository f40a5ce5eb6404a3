// Fuzzes sequences of ACL calls. Handles and addresses stay in their pools after they are released,
// so later calls meet stale ones too.
#include <acl/acl.h>
#include <aclnnop/aclnn_cross_entropy_loss.h>
#include <aclnnop/aclnn_cross_entropy_loss_grad.h>
#include <aclnnop/aclnn_dropout_backward.h>
#include <aclnnop/aclnn_dropout_do_mask.h>
#include <aclnnop/aclnn_dropout_gen_mask.h>
#include <aclnnop/aclnn_dropout_v3.h>

#include <algorithm>
#include <cstring>

#include "choices.h"

namespace samedice::fuzz {
namespace {

using Sizes = std::vector<std::int64_t>;
using Launch = aclnnStatus (*)(void*, std::uint64_t, aclOpExecutor*, aclrtStream);

bool ok(int status) {
  require(status != ACL_ERROR_INTERNAL_ERROR, "bad input is not an internal error");
  require(status == ACL_SUCCESS || *aclGetRecentErrMsg() != '\0', "a failure has a cause");
  return status == ACL_SUCCESS;
}

std::size_t free_memory() {
  std::size_t available = 0;
  std::size_t total = 0;
  require(ok(aclrtGetMemInfo(ACL_HBM_MEM, &available, &total)), "memory can be counted");
  return available;
}

class Program {
 public:
  explicit Program(const Choices& choices) : choose_(choices) {}

  void run() {
    set_device();
    const std::size_t available = free_memory();
    // The layer recognises the last 1,024 freed blocks, and these steps make fewer.
    for (int step = 0; step < 40 && !choose_.exhausted(); ++step) {
      (this->*choose_.among({&Program::dropout, &Program::masking, &Program::gen_mask,
                             &Program::loss, &Program::loss_grad, &Program::relaunch,
                             &Program::rebind, &Program::memory, &Program::streams,
                             &Program::streams, &Program::release}))();
    }
    set_device();
    for (const Executor& each : executors_) aclDestroyAclOpExecutor(each.handle);
    for (aclTensor* each : tensors_) aclDestroyTensor(each);
    for (aclrtEvent each : events_) aclrtDestroyEvent(each);
    for (aclrtStream each : streams_) aclrtDestroyStream(each);
    for (const Block& each : blocks_) (each.pinned ? aclrtFreeHost : aclrtFree)(each.data);
    require(free_memory() == available, "all memory comes back");
    for (aclrtContext each : contexts_) aclrtDestroyContext(each);
    for (; devices_set_ > 0; --devices_set_) aclrtResetDevice(0);
  }

 private:
  struct Block {
    char* data;
    std::size_t bytes;
    bool pinned;
  };
  struct Executor {
    aclOpExecutor* handle;
    Launch launch;
    std::uint64_t workspace;
    std::vector<aclTensor*> tensors;
  };

  void set_device() { devices_set_ += ok(aclrtSetDevice(0)) ? 1 : 0; }

  char* allocate(std::size_t bytes) {
    void* data = nullptr;
    const bool pinned = choose_.sometimes();
    if (choose_.rarely()) bytes = choose_.coin() ? bytes / 2 : ~std::size_t{0} - choose_.below(256);
    if (!ok(pinned ? aclrtMallocHost(&data, bytes)
                   : choose_.among({aclrtMalloc, aclrtMallocAlign32})(&data, bytes, {}))) {
      return nullptr;
    }
    if (bytes > 0) std::memset(data, choose_.among({0, 0, 0, 0, 0x3c, 0xff}), bytes);
    return blocks_.emplace_back(Block{static_cast<char*>(data), bytes, pinned}).data;
  }

  char* address() {
    const Block block = choose_.recent(blocks_);
    const bool inside = block.bytes > 0 && choose_.sometimes();
    return block.data + (inside ? choose_.below(static_cast<std::int64_t>(block.bytes)) : 0);
  }

  template <class Handle>
  Handle handle(const std::vector<Handle>& pool) {
    if (!choose_.rarely()) return choose_.recent(pool);
    return static_cast<Handle>(choose_.among<void*>(
        {choose_.recent(tensors_), choose_.recent(streams_), choose_.recent(events_), this}));
  }

  aclDataType floating() { return choose_.among({ACL_FLOAT, ACL_FLOAT16, ACL_BF16}); }

  aclTensor* tensor(aclDataType type, Sizes shape, bool is_input) {
    if (choose_.rarely()) return handle(tensors_);
    if (choose_.rarely()) shape = choose_.sizes(choose_.below(10), 100);
    Sizes strides = choose_.strides(shape, is_input || choose_.sometimes());
    const Reach reach(shape, strides);
    const std::int64_t lead = choose_.sometimes() ? choose_.below(5) : 0;
    const std::int64_t stored = lead + reach.count;
    char* data = choose_.rarely() ? address() : allocate(stored * aclDataTypeSize(type));
    if (!shape.empty() && choose_.rarely()) {
      (choose_.coin() ? shape : strides)[choose_.below(std::ssize(shape))] = choose_.wild();
    }
    type = choose_.mostly(type);
    const std::int64_t offset = choose_.mostly(lead - reach.lowest);
    return tensors_.emplace_back(aclCreateTensor(shape.data(), shape.size(), type, strides.data(),
                                                 offset, choose_.mostly(ACL_FORMAT_ND), &stored, 1,
                                                 data));
  }

  aclTensor* maybe(aclDataType type, const Sizes& shape) {
    return choose_.sometimes() ? nullptr : tensor(type, shape, false);
  }

  aclTensor* mask_for(const Sizes& shape) {
    std::int64_t count = 1;
    for (const std::int64_t size : shape) count *= size;
    return tensor(ACL_UINT8, {(count + 127) / 128 * 16}, false);
  }

  Sizes shape() { return choose_.sizes(choose_.below(choose_.sometimes() ? 9 : 4), 500); }

  template <class First, class... Arguments>
  void plan(First first, Launch launch, std::vector<aclTensor*> tensors, Arguments... arguments) {
    Executor executor{nullptr, launch, 0, std::move(tensors)};
    if (!ok(first(arguments..., &executor.workspace, &executor.handle))) return;
    executors_.push_back(executor);
    if (choose_.coin()) ok(aclSetAclOpExecutorRepeatable(executor.handle));
    if (!choose_.sometimes()) relaunch();
  }

  void relaunch() {
    const Executor executor = choose_.recent(executors_);
    const Launch launch =
        executor.launch != nullptr && !choose_.rarely() ? executor.launch : aclnnDropoutV3;
    void* workspace =
        executor.workspace > 0 && !choose_.sometimes() ? allocate(executor.workspace) : address();
    const std::uint64_t bytes = choose_.mostly(executor.workspace);
    ok(launch(workspace, bytes, executor.handle, handle(streams_)));
  }

  void rebind() {
    const Executor executor = choose_.recent(executors_);
    const std::size_t index = choose_.mostly<std::size_t>(choose_.below(7));
    aclTensor* moved = index < executor.tensors.size() ? executor.tensors[index] : handle(tensors_);
    void* data = choose_.coin() ? address() : allocate(4096);
    ok(choose_.among({aclSetTensorAddr, AclSetTensorAddr, aclSetInputTensorAddr,
                      aclSetOutputTensorAddr})(executor.handle, index, moved, data));
    relaunch();
  }

  void dropout() {
    const Sizes sizes = shape();
    aclTensor* x = tensor(floating(), sizes, true);
    aclTensor* y = choose_.sometimes() ? x : tensor(floating(), sizes, false);
    aclTensor* mask = mask_for(sizes);
    aclTensor* noise = choose_.rarely() ? x : nullptr;
    const double p = choose_.probability();
    plan(aclnnDropoutV3GetWorkspaceSize, aclnnDropoutV3, {x, noise, y, mask}, x, noise, p, -1,
         choose_.mostly<std::int64_t>(-4), y, mask);
  }

  void masking() {
    const Sizes sizes = shape();
    aclTensor* x = tensor(floating(), sizes, true);
    aclTensor* y = choose_.sometimes() ? x : tensor(floating(), sizes, false);
    aclTensor* mask = mask_for(sizes);
    if (choose_.coin()) {
      return plan(aclnnDropoutDoMaskGetWorkspaceSize, aclnnDropoutDoMask, {x, mask, y}, x, mask,
                  choose_.probability(), y);
    }
    plan(aclnnDropoutBackwardGetWorkspaceSize, aclnnDropoutBackward, {x, mask, y}, x, mask,
         choose_.real({2, 1, 0, 1e30}), y);
  }

  void gen_mask() {
    Sizes sizes = shape();
    aclTensor* mask = mask_for(sizes);
    if (choose_.sometimes()) sizes.push_back(choose_.wild());
    aclIntArray* array = aclCreateIntArray(sizes.data(), sizes.size());
    const double p = choose_.probability();
    const std::int64_t offset = choose_.wild();
    if (choose_.coin()) {
      plan(aclnnDropoutGenMaskGetWorkspaceSize, aclnnDropoutGenMask, {mask}, array, p, 1, offset,
           mask);
    } else {
      plan(aclnnDropoutGenMaskV2GetWorkspaceSize, aclnnDropoutGenMaskV2, {mask}, array, p, 1,
           offset, choose_.mostly(floating()), mask);
    }
    ok(aclDestroyIntArray(array));
  }

  struct Loss {
    aclDataType type;
    Sizes shape, per_row, reduced;
    std::string reduction;
    aclTensor *scores, *target, *weight, *same_shape;
    std::int64_t ignore_index;
    double smoothing, z_scale;
  };

  Loss loss_arguments() {
    Loss a{};
    a.type = floating();
    a.shape = choose_.sizes(2, 500);
    a.per_row = {a.shape[0]};
    a.reduction = choose_.rarely() ? choose_.text() : choose_.among({"mean", "sum", "none"});
    a.reduced = a.reduction == "none" ? a.per_row : Sizes{1};
    a.scores = tensor(a.type, a.shape, true);
    a.target = tensor(ACL_INT64, a.per_row, true);
    a.weight = maybe(ACL_FLOAT, {a.shape[1]});
    a.same_shape = choose_.sometimes() ? a.scores : tensor(a.type, a.shape, false);
    a.ignore_index = choose_.mostly<std::int64_t>(choose_.among({-100, -1, 0}));
    a.smoothing = choose_.real({0, 0.1, 1});
    a.z_scale = choose_.real({0, 1e-4});
    return a;
  }

  void loss() {
    Loss a = loss_arguments();
    aclTensor* loss = tensor(a.type, a.reduced, false);
    aclTensor* z_loss = maybe(a.type, a.reduced);
    aclTensor* lse = maybe(a.type, a.per_row);
    plan(aclnnCrossEntropyLossGetWorkspaceSize, aclnnCrossEntropyLoss,
         {a.scores, a.target, a.weight, loss, a.same_shape, z_loss, lse}, a.scores, a.target,
         a.weight, a.reduction.data(), a.ignore_index, a.smoothing, a.z_scale, choose_.coin(), loss,
         a.same_shape, z_loss, lse);
  }

  void loss_grad() {
    Loss a = loss_arguments();
    aclTensor* upstream = tensor(a.type, choose_.sometimes() ? Sizes{} : a.reduced, true);
    aclTensor* z_upstream = maybe(a.type, a.reduced);
    aclTensor* lse = maybe(a.type, a.per_row);
    plan(aclnnCrossEntropyLossGradGetWorkspaceSize, aclnnCrossEntropyLossGrad,
         {upstream, a.scores, a.target, a.weight, z_upstream, lse, a.same_shape}, upstream,
         a.scores, a.target, a.weight, z_upstream, lse, a.reduction.data(), a.ignore_index,
         a.smoothing, a.z_scale, a.same_shape);
  }

  void memory() {
    // Large enough to go to the stream's own thread, so that later work has to queue.
    const bool large = choose_.sometimes();
    const std::size_t bytes = large ? 140'000 : choose_.mostly<std::size_t>(choose_.below(64));
    char* to = large ? allocate(bytes) : address();
    char* from = address();
    const std::size_t capacity = choose_.mostly(bytes);
    const auto kind = choose_.mostly(ACL_MEMCPY_DEFAULT);
    const int form = large ? 0 : choose_.below(4);
    if (form == 0) ok(aclrtMemsetAsync(to, capacity, 1, bytes, handle(streams_)));
    if (form == 1) ok(aclrtMemcpyAsync(to, capacity, from, bytes, kind, handle(streams_)));
    if (form == 2) ok(aclrtMemset(to, capacity, 0x7f, bytes));
    if (form == 3) ok(aclrtMemcpy(to, capacity, from, bytes, kind));
  }

  void streams() {
    aclrtStream stream = handle(streams_);
    aclrtEvent event = handle(events_);
    aclrtEventRecordedStatus recorded{};
    aclrtStreamStatus status{};
    float ms = 0;
    const int form = choose_.below(14);
    if (form == 0) ok(aclrtCreateStream(&streams_.emplace_back()));
    if (form == 1) ok(aclrtCreateEvent(&events_.emplace_back()));
    if (form == 2) ok(aclrtCreateContext(&contexts_.emplace_back(), choose_.mostly(0)));
    if (form == 3) ok(aclrtSetCurrentContext(handle(contexts_)));
    if (form == 4) ok(aclrtRecordEvent(event, stream));
    if (form == 5) ok(aclrtResetEvent(event, stream));
    if (form == 6) ok(aclrtStreamWaitEvent(stream, event));
    if (form == 7) ok(aclrtSynchronizeEvent(event));
    if (form == 8) ok(aclrtSynchronizeStreamWithTimeout(stream, choose_.mostly(-1)));
    if (form == 9) ok(aclrtSynchronizeDevice());
    if (form == 10) ok(aclrtQueryEventStatus(event, &recorded));
    if (form == 11) ok(aclrtStreamQuery(stream, &status));
    if (form == 12) ok(aclrtEventElapsedTime(&ms, event, handle(events_)));
    if (form == 13) set_device();
  }

  void release() {
    const int form = choose_.below(9);
    if (form == 0) ok(aclDestroyTensor(handle(tensors_)));
    if (form == 1) ok(aclDestroyAclOpExecutor(choose_.recent(executors_).handle));
    if (form == 2) ok(aclrtFree(address()));
    if (form == 3) ok(aclrtFreeHost(address()));
    if (form == 4) ok(aclrtDestroyStream(handle(streams_)));
    if (form == 5) ok(aclrtDestroyEvent(handle(events_)));
    if (form == 6) ok(aclrtDestroyContext(handle(contexts_)));
    if (form == 7 && choose_.sometimes()) ok(aclrtResetDevice(choose_.mostly(0)));
    if (form == 8) {
      const aclTensor* members[] = {handle(tensors_), handle(tensors_)};
      ok(aclDestroyTensorList(aclCreateTensorList(members, choose_.below(3))));
      double value[2] = {};
      ok(aclDestroyScalar(aclCreateScalar(value, static_cast<aclDataType>(choose_.below(30)))));
    }
  }

  Choices choose_;
  int devices_set_ = 0;
  std::vector<Block> blocks_;
  std::vector<aclTensor*> tensors_;
  std::vector<Executor> executors_;
  std::vector<void*> contexts_, streams_, events_;
};

}  // namespace
}  // namespace samedice::fuzz

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  samedice::fuzz::Program({data, size}).run();
  return 0;
}
