#include "handle.h"

#include <atomic>

#include "device.h"
#include "status.h"
#include "table.h"

namespace samedice::cudnn {
namespace {

struct Context {
  static constexpr char tag = 'H';
  std::atomic<cudaStream_t> stream = nullptr;
};

using Contexts = Table<Context>;

}  // namespace

void require_handle(cudnnHandle_t handle) { Contexts::find("handle", handle); }

cudaStream_t stream_of(cudnnHandle_t handle) {
  cudaStream_t stream = Contexts::find("handle", handle)->stream;
  require_stream("the handle's stream", stream);
  return stream;
}

}  // namespace samedice::cudnn

using namespace samedice::cudnn;

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  return guarded(__func__, [&] {
    not_null("handle", handle);
    require_device();
    Contexts::create("handle", handle);
  });
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  return guarded(__func__, [&] { Contexts::destroy("handle", handle); });
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  return guarded(__func__, [&] {
    const auto context = Contexts::find("handle", handle);
    require_stream("stream", stream);
    context->stream = stream;
  });
}

cudnnStatus_t cudnnGetStream(cudnnHandle_t handle, cudaStream_t* stream) {
  return guarded(__func__, [&] {
    const auto context = Contexts::find("handle", handle);
    *not_null("stream", stream) = context->stream;
  });
}
