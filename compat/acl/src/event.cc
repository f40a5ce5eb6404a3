// An event names a place in a stream. A wait takes the place as it is at the call, so a later
// record, reset or destruction does not disturb it, and waits cannot form a cycle.
#include <chrono>
#include <cstdint>
#include <limits>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "acl/acl_rt.h"
#include "context.h"
#include "handles.h"
#include "status.h"
#include "stream.h"

namespace samedice::acl {
namespace {

using Clock = std::chrono::steady_clock;

struct Record {
  std::shared_ptr<Stream> stream;  // null before the first record
  Queue::Ticket ticket = 0;
  std::shared_ptr<Clock::time_point> time;  // null after a reset; set once the ticket is reached

  bool complete() const { return time && stream->queue.reached(ticket); }
};

struct Event {
  static constexpr char tag = 'e';

  std::mutex mutex;
  Record record;
};

Record record_of(aclrtEvent handle, const char* name) {
  const auto event = find_handle<Event>(handle, name, runtime_codes);
  const std::lock_guard lock(event->mutex);
  return event->record;
}

Clock::time_point time_of(aclrtEvent handle, const char* name) {
  const Record record = record_of(handle, name);
  if (!record.complete()) {
    throw Failure(ACL_ERROR_INVALID_PARAM,
                  std::string(name) + (record.time ? " has not completed; synchronise with it first"
                                                   : " has not been recorded"));
  }
  return *record.time;
}

aclError create(const char* function, aclrtEvent* event) {
  return guarded(function, [&] {
    require_pointer(event, "event", runtime_codes);
    context_in_effect();
    *event = handles<Event>().add(std::make_shared<Event>());
  });
}

}  // namespace
}  // namespace samedice::acl

using namespace samedice::acl;

aclError aclrtCreateEvent(aclrtEvent* event) { return create(__func__, event); }

aclError aclrtCreateEventWithFlag(aclrtEvent* event, uint32_t /*flags*/) {
  return create(__func__, event);
}

aclError aclrtDestroyEvent(aclrtEvent event) {
  return guarded(__func__, [&] { remove_handle<Event>(event, "event", runtime_codes); });
}

aclError aclrtRecordEvent(aclrtEvent event, aclrtStream stream) {
  return guarded(__func__, [&] {
    const auto found = find_handle<Event>(event, "event", runtime_codes);
    Record record{find_stream(stream, runtime_codes), 0, std::make_shared<Clock::time_point>()};
    const auto stamp = [time = record.time] { *time = Clock::now(); };
    record.ticket = record.stream->submit("aclrtRecordEvent", 0, stamp, runtime_codes);
    const std::lock_guard lock(found->mutex);
    found->record = std::move(record);
  });
}

aclError aclrtResetEvent(aclrtEvent event, aclrtStream stream) {
  return guarded(__func__, [&] {
    const auto found = find_handle<Event>(event, "event", runtime_codes);
    find_stream(stream, runtime_codes);
    const std::lock_guard lock(found->mutex);
    found->record.time = nullptr;
  });
}

aclError aclrtSynchronizeEvent(aclrtEvent event) {
  return guarded(__func__, [&] {
    const Record record = record_of(event, "event");
    if (record.stream) record.stream->synchronize(record.ticket);
  });
}

aclError aclrtStreamWaitEvent(aclrtStream stream, aclrtEvent event) {
  return guarded(__func__, [&] {
    const auto waiter = find_stream(stream, runtime_codes);
    const Record record = record_of(event, "event");
    if (!record.stream || record.stream == waiter || record.stream->queue.reached(record.ticket)) {
      return;
    }
    constexpr auto never_inline = std::numeric_limits<std::int64_t>::max();
    const auto wait = [record] { record.stream->queue.wait(record.ticket); };
    waiter->submit("aclrtStreamWaitEvent", never_inline, wait, runtime_codes);
  });
}

aclError aclrtQueryEventStatus(aclrtEvent event, aclrtEventRecordedStatus* status) {
  return guarded(__func__, [&] {
    require_pointer(status, "status", runtime_codes);
    *status = record_of(event, "event").complete() ? ACL_EVENT_RECORDED_STATUS_COMPLETE
                                                   : ACL_EVENT_RECORDED_STATUS_NOT_READY;
  });
}

aclError aclrtEventElapsedTime(float* ms, aclrtEvent start, aclrtEvent end) {
  return guarded(__func__, [&] {
    require_pointer(ms, "ms", runtime_codes);
    const Clock::time_point from = time_of(start, "start");
    *ms = std::chrono::duration<float, std::milli>(time_of(end, "end") - from).count();
  });
}
