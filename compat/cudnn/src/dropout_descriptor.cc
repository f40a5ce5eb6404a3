#include "dropout_descriptor.h"

#include <string>

#include "common/text.h"
#include "device.h"
#include "handle.h"
#include "states.h"
#include "status.h"
#include "table.h"

namespace samedice::cudnn {
namespace {

using DropoutDescriptors = Table<DropoutDescriptor>;

// What Set and Restore both make of their arguments.
DropoutDescriptor configured(DropoutDescriptor descriptor, float dropout, void* states,
                             std::size_t bytes, unsigned long long seed) {
  if (!(dropout >= 0 && dropout <= 1)) {
    refuse("dropout is " + compat::to_text(dropout) + "; it must be in [0, 1]");
  }
  descriptor.dropout = dropout;
  if (states == nullptr) return descriptor;
  if (bytes < states_bytes) {
    refuse("the states buffer is too small: stateSizeInBytes is " + std::to_string(bytes) +
               ", and cudnnDropoutGetStatesSize asks for " + std::to_string(states_bytes),
           CUDNN_STATUS_INVALID_VALUE);
  }
  if (cuda_for(nullptr) && reinterpret_cast<std::uintptr_t>(states) % alignof(States) != 0) {
    refuse("states is misaligned; on a GPU its address must be a multiple of 8");
  }
  require_memory({"states", states, states_bytes}, nullptr);
  descriptor.states = states;
  descriptor.states_allocation = allocation_id(states);
  descriptor.seed = seed;
  return descriptor;
}

}  // namespace

void DropoutDescriptor::require_states() const {
  if (states == nullptr) {
    refuse("dropoutDesc has no states; call cudnnSetDropoutDescriptor with a states buffer first");
  }
  if (allocation_id(states) != states_allocation) {
    refuse("the states of dropoutDesc have been freed; keep them until after the last Backward");
  }
}

DropoutDescriptor dropout_descriptor(cudnnDropoutDescriptor_t handle) {
  return *DropoutDescriptors::find("dropoutDesc", handle);
}

}  // namespace samedice::cudnn

using namespace samedice::cudnn;

cudnnStatus_t cudnnCreateDropoutDescriptor(cudnnDropoutDescriptor_t* dropoutDesc) {
  return guarded(__func__, [&] { DropoutDescriptors::create("dropoutDesc", dropoutDesc); });
}

cudnnStatus_t cudnnDestroyDropoutDescriptor(cudnnDropoutDescriptor_t dropoutDesc) {
  return guarded(__func__, [&] { DropoutDescriptors::destroy("dropoutDesc", dropoutDesc); });
}

cudnnStatus_t cudnnDropoutGetStatesSize(cudnnHandle_t handle, size_t* sizeInBytes) {
  return guarded(__func__, [&] {
    require_handle(handle);
    *not_null("sizeInBytes", sizeInBytes) = states_bytes;
  });
}

cudnnStatus_t cudnnSetDropoutDescriptor(cudnnDropoutDescriptor_t dropoutDesc, cudnnHandle_t handle,
                                        float dropout, void* states, size_t stateSizeInBytes,
                                        unsigned long long seed) {
  return guarded(__func__, [&] {
    require_handle(handle);
    const auto descriptor = DropoutDescriptors::find("dropoutDesc", dropoutDesc);
    const auto updated = configured(*descriptor, dropout, states, stateSizeInBytes, seed);
    if (states != nullptr) {
      cudaStream_t stream = stream_of(handle);
      submit(stream, [updated, stream] {
        updated.require_states();
        seed_states(updated.states, updated.seed, stream);
        updated.history->forget_latest();
      });
    }
    *descriptor = updated;
  });
}

cudnnStatus_t cudnnRestoreDropoutDescriptor(cudnnDropoutDescriptor_t dropoutDesc,
                                            cudnnHandle_t handle, float dropout, void* states,
                                            size_t stateSizeInBytes, unsigned long long seed) {
  return guarded(__func__, [&] {
    require_handle(handle);
    const auto descriptor = DropoutDescriptors::find("dropoutDesc", dropoutDesc);
    // The contents are checked by Forward, since a copy into the buffer may still be to come.
    *descriptor = configured(*descriptor, dropout, states, stateSizeInBytes, seed);
  });
}

cudnnStatus_t cudnnGetDropoutDescriptor(cudnnDropoutDescriptor_t dropoutDesc, cudnnHandle_t handle,
                                        float* dropout, void** states, unsigned long long* seed) {
  return guarded(__func__, [&] {
    require_handle(handle);
    const DropoutDescriptor descriptor = dropout_descriptor(dropoutDesc);
    not_null("states", states);
    not_null("seed", seed);
    *not_null("dropout", dropout) = descriptor.dropout;
    *states = descriptor.states;
    *seed = descriptor.seed;
  });
}
