#pragma once

#include <cstdint>
#include <memory>

#include "queue.h"
#include "status.h"

namespace samedice::acl {

struct Stream {
  static constexpr char tag = 's';

  explicit Stream(aclrtContext owner) : context(owner) {}

  // Queue::submit, failing if another thread has just destroyed the stream.
  Queue::Ticket submit(const char* name, std::int64_t elements, Queue::Work work, Codes codes);
  // Waits for the tasks up to `ticket`, and throws if one has failed and not yet been reported.
  void synchronize(Queue::Ticket ticket);

  aclrtContext context;
  Queue queue;
};

aclrtStream create_stream(aclrtContext context);
// Null gives the default stream of the context in effect.
std::shared_ptr<Stream> find_stream(aclrtStream handle, Codes codes);
void destroy_streams_of(aclrtContext context);

// Waits for what is queued now on every stream. Failures stay to be reported.
void wait_for_all_streams();

}  // namespace samedice::acl
