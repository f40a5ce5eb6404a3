#include "stream.h"

#include <pthread.h>

#include <optional>
#include <string>
#include <utility>

#include "acl/acl_rt.h"
#include "context.h"
#include "handles.h"

namespace samedice::acl {
namespace {

void report(const std::optional<std::string>& failure) {
  if (failure) throw Failure(ACL_ERROR_RT_PARAM_INVALID, *failure);
}

// A fork copies no thread, and the child would wait for ever on one that its streams still name.
void before_fork() {
  guarded("fork", [] {
    for (const auto& [handle, stream] : handles<Stream>().all()) stream->queue.end_thread();
  });
}
[[maybe_unused]] const int fork_handler = pthread_atfork(before_fork, nullptr, nullptr);

aclError create(const char* function, aclrtStream* stream) {
  return guarded(function, [&] {
    require_pointer(stream, "stream", runtime_codes);
    *stream = create_stream(context_in_effect().handle);
  });
}

aclError synchronize(const char* function, aclrtStream handle, std::int32_t timeout) {
  return guarded(function, [&] {
    if (timeout < -1) {
      throw Failure(ACL_ERROR_INVALID_PARAM,
                    "timeout is " + std::to_string(timeout) +
                        "; it must be a number of milliseconds, or -1 for no limit");
    }
    const auto stream = find_stream(handle, runtime_codes);
    const Queue::Ticket ticket = stream->queue.last();
    if (timeout >= 0 && !stream->queue.wait_for(ticket, std::chrono::milliseconds(timeout))) {
      throw Failure(
          ACL_ERROR_RT_STREAM_SYNC_TIMEOUT,
          "the stream is still busy after the timeout of " + std::to_string(timeout) + " ms");
    }
    stream->synchronize(ticket);
  });
}

}  // namespace

Queue::Ticket Stream::submit(const char* name, std::int64_t elements, Queue::Work work,
                             Codes codes) {
  const auto ticket = queue.submit(name, elements, std::move(work));
  if (!ticket) throw Failure(codes.invalid, "stream has been destroyed");
  return *ticket;
}

void Stream::synchronize(Queue::Ticket ticket) {
  queue.wait(ticket);
  report(queue.take_failure(ticket));
}

aclrtStream create_stream(aclrtContext context) {
  return handles<Stream>().add(std::make_shared<Stream>(context));
}

std::shared_ptr<Stream> find_stream(aclrtStream handle, Codes codes) {
  if (handle == nullptr) handle = context_in_effect().default_stream;
  return find_handle<Stream>(handle, "stream", codes);
}

void destroy_streams_of(aclrtContext context) {
  for (const auto& [handle, stream] : handles<Stream>().all()) {
    if (stream->context != context) continue;
    stream->queue.close();
    handles<Stream>().remove(handle);
  }
}

void wait_for_all_streams() {
  for (const auto& [handle, stream] : handles<Stream>().all()) {
    stream->queue.wait(stream->queue.last());
  }
}

}  // namespace samedice::acl

using namespace samedice::acl;

aclError aclrtCreateStream(aclrtStream* stream) { return create(__func__, stream); }

aclError aclrtCreateStreamWithConfig(aclrtStream* stream, uint32_t /*priority*/,
                                     uint32_t /*flags*/) {
  return create(__func__, stream);
}

aclError aclrtDestroyStream(aclrtStream stream) {
  return guarded(__func__, [&] {
    // It stays listed until it has drained, so that aclrtFree in another thread waits for it.
    find_handle<Stream>(stream, "stream", runtime_codes)->queue.close();
    const auto removed = remove_handle<Stream>(stream, "stream", runtime_codes);
    removed->synchronize(removed->queue.last());
  });
}

aclError aclrtSynchronizeStream(aclrtStream stream) { return synchronize(__func__, stream, -1); }

aclError aclrtSynchronizeStreamWithTimeout(aclrtStream stream, int32_t timeout) {
  return synchronize(__func__, stream, timeout);
}

aclError aclrtSynchronizeDevice() {
  return guarded(__func__, [] {
    context_in_effect();
    std::optional<std::string> first;
    for (const auto& [handle, stream] : handles<Stream>().all()) {
      const Queue::Ticket ticket = stream->queue.last();
      stream->queue.wait(ticket);
      auto failure = stream->queue.take_failure(ticket);
      if (!first) first = std::move(failure);
    }
    report(first);
  });
}

aclError aclrtStreamQuery(aclrtStream stream, aclrtStreamStatus* status) {
  return guarded(__func__, [&] {
    require_pointer(status, "status", runtime_codes);
    const auto found = find_stream(stream, runtime_codes);
    *status = found->queue.reached(found->queue.last()) ? ACL_STREAM_STATUS_COMPLETE
                                                        : ACL_STREAM_STATUS_NOT_READY;
  });
}
