#include <atomic>

#include "common/report.h"
#include "cudnn/runtime/src/internals.h"
#include "device.h"
#include "status.h"

namespace samedice::cudnn {
namespace {

const cudart::Internals& runtime() { return *samedice_cuda_internals(); }

}  // namespace

void require_device() {}

void require_stream(const std::string& name, cudaStream_t stream) {
  if (const auto problem = runtime().stream_problem(stream)) refuse(name + " " + *problem);
}

void require_memory(const Extent& extent, cudaStream_t /*stream*/) {
  const compat::Allocations& allocations = runtime().allocations;
  if (const auto problem = allocations.check(extent.address, extent.bytes, extent.offset)) {
    refuse(extent.name + " " + *problem);
  }
  // Not an error, since some GPUs can reach ordinary host memory.
  static std::atomic<bool> warned = false;
  if (!allocations.find(extent.address) && !warned.exchange(true)) {
    const std::string warning = "warning: cuDNN's " + extent.name +
                                " is not from cudaMalloc, so its bounds cannot be checked and "
                                "most GPUs could not reach it";
    compat::report(warning.c_str());
  }
}

std::uint64_t allocation_id(const void* address) {
  const auto block = runtime().allocations.find(address);
  return block && !block->freed ? block->serial : 0;
}

std::optional<Cuda> cuda_for(cudaStream_t /*stream*/) { return {}; }

bool is_captured(cudaStream_t /*stream*/) { return false; }

void submit(cudaStream_t stream, const std::function<void()>& work) {
  runtime().submit(stream, work);
}

std::shared_ptr<void> scratch(std::size_t bytes, cudaStream_t /*stream*/) {
  return std::make_unique_for_overwrite<std::byte[]>(bytes);
}

}  // namespace samedice::cudnn
