#include <algorithm>
#include <deque>
#include <string>
#include <vector>

#include "buffer.h"
#include "fault.h"
#include "samedice_ascendc/detail.h"

namespace samedice::ascendc::detail {

// The buffers of one TQue or TBuf.
class Pool {
 public:
  bool destroyed() const { return buffers.front()->state == Buffer::State::destroyed; }

  std::vector<std::shared_ptr<Buffer>> buffers;
  std::deque<std::shared_ptr<Buffer>> queued;
};

struct Pipe {
  ~Pipe() {
    for (const auto& pool : pools) {
      for (const auto& buffer : pool->buffers) buffer->destroy();
    }
  }

  std::vector<std::shared_ptr<Pool>> pools;
};

namespace {

Pool& live(Pool* pool) {
  if (pool == nullptr) throw Fault("TPipe::InitBuffer has not been called on this TQue or TBuf");
  if (pool->destroyed()) throw Fault("the TPipe of this TQue or TBuf has been destroyed");
  return *pool;
}

Buffer& own_buffer(Pool* pool, const Local& tensor) {
  const auto& buffers = live(pool).buffers;
  Buffer& buffer = held_buffer("tensor", tensor);
  if (std::find(buffers.begin(), buffers.end(), tensor.buffer) == buffers.end()) {
    throw Fault("tensor came from another TQue or a TBuf");
  }
  return buffer;
}

Local hold(const std::shared_ptr<Buffer>& buffer) {
  buffer->state = Buffer::State::held;
  return Local{buffer, buffer->lease};
}

void require_range(const char* name, std::int64_t value, std::int64_t most) {
  if (value >= 1 && value <= most) return;
  throw Fault(std::string(name) + " is " + std::to_string(value) + "; it must be from 1 to " +
              std::to_string(most));
}

}  // namespace

std::shared_ptr<Pipe> open_pipe() noexcept {
  // Without a launch, a new pipe is the only sign that the next kernel has begun.
  if (!this_block().launched) this_block().halted = false;
  return guarded("TPipe", [] { return std::make_shared<Pipe>(); });
}

bool init_buffer(Pipe* pipe, std::shared_ptr<Pool>& pool, int64_t count, int64_t bytes) noexcept {
  return guarded("InitBuffer", [&] {
    if (pipe == nullptr) throw Fault("there was no memory for the TPipe");
    if (pool && !pool->destroyed()) throw Fault("this TQue or TBuf already has its buffers");
    require_range("the buffer count", count, UINT8_MAX);
    require_range("the size in bytes", bytes, UINT32_MAX / unit_bytes * unit_bytes);
    const std::uint64_t rounded = (bytes + unit_bytes - 1) / unit_bytes * unit_bytes;
    auto fresh = std::make_shared<Pool>();
    fresh->buffers.resize(count);
    for (auto& buffer : fresh->buffers) buffer = std::make_shared<Buffer>(rounded);
    pipe->pools.push_back(fresh);
    pool = std::move(fresh);
    return true;
  });
}

Local alloc_tensor(Pool* pool) noexcept {
  return guarded("AllocTensor", [&] {
    for (const auto& buffer : live(pool).buffers) {
      if (buffer->state == Buffer::State::free) return hold(buffer);
    }
    throw Fault("all " + std::to_string(pool->buffers.size()) +
                " buffers of the queue are in use; call FreeTensor first");
  });
}

void free_tensor(Pool* pool, const Local& tensor) noexcept {
  guarded("FreeTensor", [&] {
    Buffer& buffer = own_buffer(pool, tensor);
    buffer.state = Buffer::State::free;
    ++buffer.lease;
  });
}

bool enqueue(Pool* pool, int depth, const Local& tensor) noexcept {
  return guarded("EnQue", [&] {
    Buffer& buffer = own_buffer(pool, tensor);
    if (std::ssize(pool->queued) >= depth) {
      throw Fault("the queue is full at its depth of " + std::to_string(depth) +
                  "; call DeQue first");
    }
    pool->queued.push_back(tensor.buffer);
    buffer.state = Buffer::State::queued;
    return true;
  });
}

Local dequeue(Pool* pool) noexcept {
  return guarded("DeQue", [&] {
    if (live(pool).queued.empty()) throw Fault("the queue is empty; call EnQue first");
    Local tensor = hold(pool->queued.front());
    pool->queued.pop_front();
    return tensor;
  });
}

Local whole_buffer(Pool* pool) noexcept {
  return guarded("TBuf::Get", [&] { return hold(live(pool).buffers.front()); });
}

Local part_of_buffer(Pool* pool, int64_t length, uint32_t element_bytes) noexcept {
  return guarded("TBuf::Get", [&] {
    Local tensor = hold(live(pool).buffers.front());
    require_range("the length", length,
                  static_cast<std::int64_t>(tensor.buffer->bytes() / element_bytes));
    tensor.end = static_cast<uint32_t>(length * element_bytes);
    return tensor;
  });
}

}  // namespace samedice::ascendc::detail
