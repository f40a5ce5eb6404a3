#include <dlfcn.h>

#include <atomic>
#include <mutex>
#include <string>
#include <utility>

#include "common/report.h"
#include "fault.h"
#include "samedice/info.h"
#include "samedice_ascendc/detail.h"

namespace samedice::ascendc::detail {
namespace {

class Launch {
 public:
  Launch(std::int64_t blocks, const std::function<void()>& kernel)
      : blocks_(blocks), kernel_(kernel), faulted_block_(blocks) {}

  // Returns the cause of the lowest block's fault, or "".
  std::string run() {
    // The operators' own pool: private threads would compete with its spinning ones.
    if (const int threads = info().threads; blocks_ > 1 && threads > 1) {
#pragma omp parallel num_threads(threads)
      run_blocks();
    } else {
      run_blocks();
    }
    if (fault_.empty()) return {};
    return fault_ + " (in block " + std::to_string(faulted_block_) + ")";
  }

 private:
  void run_blocks() {
    Block& block = this_block();
    Block outer = std::move(block);
    // The increment after each block is also the fence that its streamed tiles need.
    for (std::int64_t index = next_++; index < blocks_; index = next_++) {
      block = Block{index, blocks_, true, false, {}, 0};
      guarded("kernel", kernel_);
      if (!block.halted) continue;
      const std::lock_guard lock(mutex_);
      if (index < faulted_block_) {
        faulted_block_ = index;
        fault_ = std::move(block.fault);
      }
    }
    block = std::move(outer);
  }

  const std::int64_t blocks_;
  const std::function<void()>& kernel_;
  std::atomic<std::int64_t> next_ = 0;
  std::mutex mutex_;
  std::int64_t faulted_block_;
  std::string fault_;
};

constexpr int acl_invalid_param = 100000;
constexpr int acl_no_context = 107002;

// Looked up at run time, so that a kernel needs the ACL layer only if its host code uses it.
int synchronize(void* stream) {
  const auto call = reinterpret_cast<int (*)(void*)>(dlsym(RTLD_DEFAULT, "aclrtSynchronizeStream"));
  const int status = call != nullptr ? call(stream) : 0;
  // With no context there is no default stream, and so nothing to wait for.
  return stream == nullptr && status == acl_no_context ? 0 : status;
}

}  // namespace

int64_t block_index() noexcept { return this_block().index; }
int64_t block_count() noexcept { return this_block().count; }

const char* run_kernel(int64_t blocks, const std::function<void()>& kernel) {
  thread_local std::string fault;
  try {
    require_cpu_device();
    if (blocks < 1) throw Fault("blocks is " + std::to_string(blocks) + "; it must be at least 1");
    fault = Launch(blocks, kernel).run();
  } catch (const std::exception& error) {
    fault = std::string("launch: ") + error.what();
  }
  if (!fault.empty()) compat::report(fault.c_str());
  return fault.c_str();
}

uint32_t launch_on_stream(int64_t blocks, void* stream,
                          const std::function<void()>& kernel) noexcept {
  if (const int status = synchronize(stream); status != 0) return status;
  const bool ok = guarded("launch", [&] { return *run_kernel(blocks, kernel) == '\0'; });
  return ok ? 0 : acl_invalid_param;
}

}  // namespace samedice::ascendc::detail
