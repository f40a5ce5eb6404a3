// Streams and events. Work runs inside the call that submits it, which is one of the orders that
// CUDA allows, so there is never anything to wait for.
#include "state.h"

namespace samedice::cudart {

bool is_default(cudaStream_t stream) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return stream == nullptr || stream == cudaStreamLegacy || stream == cudaStreamPerThread;
}

std::shared_ptr<Stream> find_stream(cudaStream_t stream) {
  // A default stream is never captured, so it has nothing to remember.
  return is_default(stream) ? std::make_shared<Stream>() : find(state().streams, "stream", stream);
}

void require_no_capture(cudaStream_t stream) {
  const auto object = find_stream(stream);
  const std::lock_guard lock(state().mutex);
  if (object->capturing()) {
    throw Failure(cudaErrorStreamCaptureUnsupported, "stream is being captured");
  }
}

void submit(cudaStream_t stream, const std::function<void()>& work) {
  const auto object = find_stream(stream);
  {
    const std::lock_guard lock(state().mutex);
    if (object->capturing()) return object->capture->graph.push_back(work);
  }
  work();
}

namespace {

void create_stream(cudaStream_t* stream) {
  not_null("stream", stream);
  *stream = static_cast<cudaStream_t>(state().streams.add(std::make_shared<Stream>()));
}

void create_event(cudaEvent_t* event, unsigned int flags) {
  not_null("event", event);
  const Event fresh{.timed = (flags & cudaEventDisableTiming) == 0};
  *event = static_cast<cudaEvent_t>(state().events.add(std::make_shared<Event>(fresh)));
}

Event finished_event(const char* name, cudaEvent_t event) {
  const auto object = find(state().events, name, event);
  const std::lock_guard lock(state().mutex);
  if (object->capture) {
    throw Failure(cudaErrorCapturedEvent, std::string(name) + " was last recorded in a capture");
  }
  return *object;
}

std::chrono::steady_clock::time_point time_of(const char* name, cudaEvent_t handle) {
  const Event event = finished_event(name, handle);
  if (event.timed && event.time) return *event.time;
  throw Failure(cudaErrorInvalidResourceHandle,
                std::string(name) + (event.timed ? " has not been recorded"
                                                 : " was created with cudaEventDisableTiming"));
}

}  // namespace
}  // namespace samedice::cudart

using namespace samedice::cudart;

cudaError_t cudaStreamCreate(cudaStream_t* stream) {
  return guarded(__func__, [&] { create_stream(stream); });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned int /*flags*/) {
  return guarded(__func__, [&] { create_stream(stream); });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return guarded(__func__, [&] { destroy(state().streams, "stream", stream); });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return guarded(__func__, [&] { require_no_capture(stream); });
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  return guarded(__func__, [&] { require_no_capture(stream); });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned int /*flags*/) {
  return guarded(__func__, [&] {
    const auto waiter = find_stream(stream);
    const auto awaited = find(state().events, "event", event);
    const std::lock_guard lock(state().mutex);
    if (!awaited->capture || !awaited->capture->active) return;
    // Waiting for captured work makes this stream part of the capture.
    if (is_default(stream)) {
      throw Failure(cudaErrorStreamCaptureUnsupported, "the default stream cannot join a capture");
    }
    if (waiter->capturing() && waiter->capture != awaited->capture) {
      throw Failure(cudaErrorStreamCaptureMerge, "stream and event belong to different captures");
    }
    waiter->capture = awaited->capture;
  });
}

cudaError_t cudaEventCreate(cudaEvent_t* event) {
  return guarded(__func__, [&] { create_event(event, cudaEventDefault); });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned int flags) {
  return guarded(__func__, [&] { create_event(event, flags); });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return guarded(__func__, [&] { destroy(state().events, "event", event); });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return guarded(__func__, [&] {
    const auto recorded = find(state().events, "event", event);
    const auto source = find_stream(stream);
    const std::lock_guard lock(state().mutex);
    recorded->time = std::chrono::steady_clock::now();
    recorded->capture = source->capturing() ? source->capture : nullptr;
  });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return guarded(__func__, [&] { finished_event("event", event); });
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return guarded(__func__, [&] { finished_event("event", event); });
}

cudaError_t cudaEventElapsedTime(float* ms, cudaEvent_t start, cudaEvent_t end) {
  return guarded(__func__, [&] {
    const auto begun = time_of("start", start);
    const std::chrono::duration<float, std::milli> elapsed = time_of("end", end) - begun;
    *not_null("ms", ms) = elapsed.count();
  });
}
