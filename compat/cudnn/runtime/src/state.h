// Everything that the one device owns.
#pragma once

#include <cuda_runtime_api.h>

#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "common/allocations.h"
#include "common/handles.h"
#include "common/immortal.h"
#include "errors.h"

namespace samedice::cudart {

// Work in the order of its submission, which respects every dependency between streams.
using Graph = std::vector<std::function<void()>>;

struct Capture {
  cudaStream_t origin;
  Graph graph;
  bool active = true;
};

struct Stream {
  bool capturing() const { return capture && capture->active; }

  std::shared_ptr<Capture> capture;
};

struct Event {
  bool timed;
  std::optional<std::chrono::steady_clock::time_point> time{};
  std::shared_ptr<Capture> capture{};  // the one it was last recorded in
};

struct State {
  compat::Allocations allocations;
  compat::Handles<Stream> streams{'s'};
  compat::Handles<Event> events{'e'};
  compat::Handles<const Graph> graphs{'g'};
  compat::Handles<const Graph> execs{'x'};

  std::mutex mutex;  // guards the members of every Stream, Event and Capture
};

inline State& state() { return compat::immortal<State>(); }

template <class Object>
std::shared_ptr<Object> find(const compat::Handles<Object>& table, const char* name,
                             const void* handle) {
  if (auto object = table.find(handle)) return object;
  throw Failure(cudaErrorInvalidResourceHandle, name + (" " + table.why_missing(handle)));
}

template <class Object>
void destroy(compat::Handles<Object>& table, const char* name, const void* handle) {
  if (table.remove(handle)) return;
  throw Failure(cudaErrorInvalidResourceHandle, name + (" " + table.why_missing(handle)));
}

bool is_default(cudaStream_t stream);
std::shared_ptr<Stream> find_stream(cudaStream_t stream);
// For calls that a graph cannot hold.
void require_no_capture(cudaStream_t stream);
// Runs `work` now, or adds it to the stream's capture.
void submit(cudaStream_t stream, const std::function<void()>& work);

}  // namespace samedice::cudart
