// Element access and copies.
#include <cstring>
#include <string>

#include "buffer.h"
#include "fault.h"
#include "samedice/dtype.h"
#include "samedice_ascendc/detail.h"

namespace samedice::ascendc::detail {
namespace {

std::byte* element(const Local& tensor, std::int64_t index) {
  Buffer& buffer = held_buffer("the LocalTensor", tensor);
  if (static_cast<std::uint64_t>(index) >= elements_left(tensor)) {
    throw Fault("index " + std::to_string(index) + " is outside the LocalTensor, which holds " +
                std::to_string(elements_left(tensor)) + " elements");
  }
  return buffer.data() + (tensor.first + index) * tensor.element_bytes;
}

std::byte* exposed_element(const Local& tensor, std::int64_t index) {
  held_buffer("the LocalTensor", tensor).expose();
  return element(tensor, index);
}

// The address of `count` elements, from `index` on.
std::byte* range(const Global& tensor, std::int64_t index, std::uint64_t count) {
  require_cpu_device();
  if (tensor.base == nullptr) {
    throw Fault("the GlobalTensor has no memory; call SetGlobalBuffer with a non-null pointer");
  }
  const std::uint64_t first = tensor.first + index;
  const auto signed_first = static_cast<std::int64_t>(first);
  if (signed_first < 0) {
    throw Fault("element " + std::to_string(signed_first) + " lies before the GlobalTensor");
  }
  if (first > tensor.elements || count > tensor.elements - first) {
    throw Fault("the access runs past the GlobalTensor: it needs " + std::to_string(count) +
                " elements from element " + std::to_string(first) +
                ", and SetGlobalBuffer was given " + std::to_string(tensor.elements));
  }
  return static_cast<std::byte*>(tensor.base) + first * tensor.element_bytes;
}

// Checks the local side of a DataCopy, and returns its offset in bytes.
std::uint64_t copy_offset(const char* name, const Local& tensor, std::int64_t count) {
  if (count < 0) throw Fault("count is " + std::to_string(count) + "; it must not be negative");
  const std::uint64_t offset = operand_offset(name, tensor, count);
  if (count * tensor.element_bytes % unit_bytes != 0) {
    throw Fault("count is " + std::to_string(count) + ", or " +
                std::to_string(count * tensor.element_bytes) +
                " bytes; it must fill a multiple of 32 bytes. DataCopyPad copies other lengths");
  }
  return offset;
}

// One tile cannot show that the output is too large for the cache. The tensor's size can, if it
// was given, and so can a block's total.
void copy_to_global(Buffer& buffer, std::uint64_t offset, std::uint64_t bytes, const Global& dst,
                    std::byte* out) {
  Block& block = this_block();
  block.bytes_out += bytes;
  const bool large =
      (dst.elements != UINT64_MAX && dst.elements >= (12 << 20) / dst.element_bytes) ||
      block.bytes_out > 2 << 20;
  // Only a launch ends its blocks with the fence that streaming needs.
  buffer.copy_out(offset, bytes, out, large && block.launched && bytes >= 4 << 10);
}

}  // namespace

Local reinterpret(const Local& tensor, uint32_t element_bytes) noexcept {
  return guarded("ReinterpretCast", [&] {
    const auto offset = static_cast<std::int64_t>(tensor.first * tensor.element_bytes);
    if (offset % element_bytes != 0) {
      throw Fault("the LocalTensor starts at byte " + std::to_string(offset) +
                  " of its buffer; that must be a multiple of the new type's " +
                  std::to_string(element_bytes));
    }
    Local cast = tensor;
    cast.first = offset / element_bytes;
    return cast;
  });
}

uint64_t size(const Local& tensor) noexcept { return tensor.buffer ? elements_left(tensor, 1) : 0; }

uint64_t size(const Global& tensor) noexcept {
  return guarded("GetSize", [&] {
    if (tensor.elements == UINT64_MAX) {
      throw Fault("the GlobalTensor's size is not known; give SetGlobalBuffer an element count");
    }
    return tensor.first < tensor.elements ? tensor.elements - tensor.first : 0;
  });
}

void* address(const Local& tensor) noexcept {
  return guarded("GetPhyAddr", [&] { return exposed_element(tensor, 0); });
}

void* address(const Local& tensor, int64_t index) noexcept {
  return guarded("operator()", [&] { return exposed_element(tensor, index); });
}

void get_value(const Local& tensor, int64_t index, void* value) noexcept {
  guarded("GetValue", [&] { std::memcpy(value, element(tensor, index), tensor.element_bytes); });
}

void get_value(const Global& tensor, int64_t index, void* value) noexcept {
  guarded("GetValue", [&] { std::memcpy(value, range(tensor, index, 1), tensor.element_bytes); });
}

void set_value(const Local& tensor, int64_t index, const void* value) noexcept {
  guarded("SetValue", [&] { std::memcpy(element(tensor, index), value, tensor.element_bytes); });
}

void set_value(const Global& tensor, int64_t index, const void* value) noexcept {
  if (this_block().halted) return;
  guarded("SetValue", [&] { std::memcpy(range(tensor, index, 1), value, tensor.element_bytes); });
}

void data_copy(const Global& dst, const Local& src, int64_t count) noexcept {
  if (this_block().halted) return;
  guarded("DataCopy", [&] {
    const std::uint64_t offset = copy_offset("the source LocalTensor", src, count);
    std::byte* out = range(dst, 0, count);
    if (count > 0) copy_to_global(*src.buffer, offset, count * src.element_bytes, dst, out);
  });
}

void data_copy(const Local& dst, const Global& src, int64_t count) noexcept {
  guarded("DataCopy", [&] {
    const std::uint64_t offset = copy_offset("the destination LocalTensor", dst, count);
    const std::byte* in = range(src, 0, count);
    if (count > 0) std::memmove(dst.buffer->data() + offset, in, count * dst.element_bytes);
  });
}

void data_copy(const Local& dst, const Local& src, int64_t count) noexcept {
  guarded("DataCopy", [&] {
    const std::uint64_t to = copy_offset("the destination LocalTensor", dst, count);
    const std::uint64_t from = copy_offset("the source LocalTensor", src, count);
    if (count > 0) src.buffer->copy_out(from, count * src.element_bytes, dst.buffer->data() + to);
  });
}

void data_copy_pad(const Global& dst, const Local& src, int blocks, uint32_t bytes) noexcept {
  if (this_block().halted) return;
  guarded("DataCopyPad", [&] {
    if (blocks != 1) {
      throw Fault("blockCount is " + std::to_string(blocks) + "; only 1 is supported");
    }
    const std::uint64_t count = (std::uint64_t{bytes} + src.element_bytes - 1) / src.element_bytes;
    const std::uint64_t offset = operand_offset("the source LocalTensor", src, count);
    std::byte* out = range(dst, 0, count);
    if (count > 0) copy_to_global(*src.buffer, offset, bytes, dst, out);
  });
}

uint16_t half_bits(float value) noexcept { return Float16::from(value).bits; }
float half_value(uint16_t bits) noexcept { return static_cast<float>(Float16{bits}); }

}  // namespace samedice::ascendc::detail
