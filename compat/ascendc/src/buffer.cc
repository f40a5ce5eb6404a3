#include "buffer.h"

#include <cstring>
#include <string>

#include "fault.h"

namespace samedice::ascendc::detail {

std::byte* Buffer::data() {
  if (!memory_) {
    memory_.reset(static_cast<std::byte*>(std::aligned_alloc(64, (bytes_ + 63) / 64 * 64)));
    if (!memory_) throw Fault("no memory for a buffer of " + std::to_string(bytes_) + " bytes");
    // NaN in every floating type, so that a read of what was never written shows.
    std::memset(memory_.get(), 0xFF, bytes_);
  }
  if (pending_) {
    philox(View(memory_.get() + pending_->offset, pending_->layout), pending_->options);
    pending_.reset();
  }
  return memory_.get();
}

std::byte* Buffer::expose() {
  exposed_ = true;
  return data();
}

void Buffer::fill(const Fill& fill) {
  if (pending_ && (pending_->offset != fill.offset || pending_->bytes() > fill.bytes())) data();
  pending_ = fill;
  if (exposed_) data();
}

void Buffer::copy_out(std::uint64_t offset, std::uint64_t bytes, std::byte* out, bool streaming) {
  constexpr std::uint64_t word = sizeof(std::uint32_t);
  if (pending_ && pending_->offset == offset && reinterpret_cast<std::uintptr_t>(out) % word == 0) {
    PhiloxOptions options = pending_->options;
    options.streaming = streaming;
    if (bytes == pending_->bytes()) {
      philox(View(out, pending_->layout), options);
      return;
    }
    if (bytes < pending_->bytes() && bytes % word == 0 && pending_->options.stride == 0) {
      const Layout prefix(pending_->layout.dtype, {static_cast<std::int64_t>(bytes / word)});
      philox(View(out, prefix), options);
      return;
    }
  }
  std::memmove(out, data() + offset, bytes);
}

void Buffer::destroy() {
  state = State::destroyed;
  memory_.reset();
  pending_.reset();
}

Buffer& held_buffer(const char* name, const Local& tensor) {
  const auto fault = [&](const char* problem) { return Fault(std::string(name) + problem); };
  if (!tensor.buffer) throw fault(" has no buffer; take it from AllocTensor, DeQue or TBuf::Get");
  Buffer& buffer = *tensor.buffer;
  if (buffer.state == Buffer::State::destroyed) throw fault("'s TPipe has been destroyed");
  if (tensor.lease != buffer.lease) throw fault(" has already been freed by FreeTensor");
  if (buffer.state == Buffer::State::queued) throw fault(" is in its queue; DeQue it first");
  return buffer;
}

std::uint64_t elements_left(const Local& tensor, std::uint64_t unit) {
  const std::uint64_t end =
      tensor.end != 0 ? (tensor.end + unit - 1) / unit * unit : tensor.buffer->bytes();
  const std::uint64_t all = end / tensor.element_bytes;
  return tensor.first < all ? all - tensor.first : 0;
}

std::uint64_t operand_offset(const char* name, const Local& tensor, std::uint64_t count) {
  held_buffer(name, tensor);
  const std::uint64_t offset = tensor.first * tensor.element_bytes;
  if (offset % unit_bytes != 0) {
    throw Fault(std::string(name) + " is misaligned: it starts at byte " +
                std::to_string(static_cast<std::int64_t>(offset)) +
                " of its buffer, and must start at a multiple of 32 bytes");
  }
  if (count > elements_left(tensor)) {
    throw Fault(std::string(name) + " is too short: it holds " +
                std::to_string(elements_left(tensor)) + " elements, and " + std::to_string(count) +
                " are needed");
  }
  return offset;
}

}  // namespace samedice::ascendc::detail
