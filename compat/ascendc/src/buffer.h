// One buffer of local memory, and the checks on a view of it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <optional>

#include "samedice/philox.h"
#include "samedice_ascendc/detail.h"

namespace samedice::ascendc::detail {

// The alignment of local operands, and the unit of buffer sizes and of DataCopy.
inline constexpr std::uint64_t unit_bytes = 32;

// PhiloxRandom only notes what it was asked for, and the numbers are made when something reads
// them. A DataCopy to global memory can then generate them there, which saves the second pass
// over every tile that a device's copy engine does for free.
class Buffer {
 public:
  enum class State { free, held, queued, destroyed };

  struct Fill {
    std::uint64_t offset;  // in bytes
    Layout layout;
    PhiloxOptions options;

    std::uint64_t bytes() const { return layout.size() * size_of(layout.dtype); }
  };

  explicit Buffer(std::uint64_t bytes) : bytes_(bytes) {}

  std::uint64_t bytes() const { return bytes_; }
  // The contents, brought up to date.
  std::byte* data();
  // The same for a pointer that the kernel keeps, after which no fill may be put off.
  std::byte* expose();
  void fill(const Fill& fill);
  void copy_out(std::uint64_t offset, std::uint64_t bytes, std::byte* out, bool streaming = false);
  void destroy();

  State state = State::free;
  std::uint64_t lease = 0;  // counts FreeTensor calls

 private:
  struct Free {
    void operator()(std::byte* memory) const { std::free(memory); }
  };

  std::uint64_t bytes_;
  std::unique_ptr<std::byte, Free> memory_;
  std::optional<Fill> pending_;
  bool exposed_ = false;
};

// The buffer of a tensor that the kernel may use now. `name` is the argument's, for the fault.
Buffer& held_buffer(const char* name, const Local& tensor);

// The tensor's offset in bytes, if it is held, aligned, and has room for `count` elements.
std::uint64_t operand_offset(const char* name, const Local& tensor, std::uint64_t count);

// The elements from the start of the view to its end, once that is rounded up to `unit` bytes.
std::uint64_t elements_left(const Local& tensor, std::uint64_t unit = unit_bytes);

}  // namespace samedice::ascendc::detail
