#include <utility>

#include "state.h"

namespace samedice::cudart {
namespace {

void instantiate(cudaGraphExec_t* exec, cudaGraph_t graph) {
  not_null("exec", exec);
  *exec = static_cast<cudaGraphExec_t>(state().execs.add(find(state().graphs, "graph", graph)));
}

}  // namespace
}  // namespace samedice::cudart

using namespace samedice::cudart;

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  return guarded(__func__, [&] {
    if (is_default(stream)) {
      throw Failure(cudaErrorStreamCaptureUnsupported,
                    "a default stream cannot be captured; use one from cudaStreamCreate");
    }
    const auto object = find_stream(stream);
    const std::lock_guard lock(state().mutex);
    if (object->capturing())
      throw Failure(cudaErrorIllegalState, "stream is already being captured");
    object->capture = std::make_shared<Capture>(Capture{stream, {}});
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return guarded(__func__, [&] {
    not_null("graph", graph);
    const auto object = find_stream(stream);
    const std::lock_guard lock(state().mutex);
    if (!object->capturing()) throw Failure(cudaErrorIllegalState, "stream is not being captured");
    Capture& capture = *object->capture;
    if (capture.origin != stream) {
      throw Failure(cudaErrorStreamCaptureUnmatched, "the capture began on another stream");
    }
    capture.active = false;
    *graph = static_cast<cudaGraph_t>(
        state().graphs.add(std::make_shared<const Graph>(std::move(capture.graph))));
  });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return guarded(__func__, [&] {
    const auto object = find_stream(stream);
    const std::lock_guard lock(state().mutex);
    *not_null("status", status) =
        object->capturing() ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  });
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* exec, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  return guarded(__func__, [&] { instantiate(exec, graph); });
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* exec, cudaGraph_t graph,
                                          unsigned long long /*flags*/) {
  return guarded(__func__, [&] { instantiate(exec, graph); });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t exec, cudaStream_t stream) {
  return guarded(__func__, [&] {
    submit(stream, [graph = find(state().execs, "exec", exec)] {
      for (const auto& work : *graph) work();
    });
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return guarded(__func__, [&] { destroy(state().graphs, "graph", graph); });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t exec) {
  return guarded(__func__, [&] { destroy(state().execs, "exec", exec); });
}
