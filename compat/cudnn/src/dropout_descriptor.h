#pragma once

#include <cudnn.h>

#include <cstdint>
#include <memory>

#include "history.h"

namespace samedice::cudnn {

struct DropoutDescriptor {
  static constexpr char tag = 'D';

  float dropout = 0;
  void* states = nullptr;
  std::uint64_t states_allocation = 0;  // allocation_id(states) when they were attached
  unsigned long long seed = 0;          // only for cudnnGetDropoutDescriptor
  // Shared with copies, which the work in a graph holds.
  std::shared_ptr<History> history = std::make_shared<History>();

  // Refuses states that are missing or have been freed.
  void require_states() const;
};

DropoutDescriptor dropout_descriptor(cudnnDropoutDescriptor_t handle);

}  // namespace samedice::cudnn
