// What the templates call in the library. Kernels do not use it themselves. No std::string may
// cross here: its layout follows _GLIBCXX_USE_CXX11_ABI, which each program sets for itself.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#pragma GCC visibility push(default)

namespace samedice {
namespace ascendc {
namespace detail {

class Buffer;
class Pool;
struct Pipe;

// A LocalTensor without its element type.
struct Local {
  std::shared_ptr<Buffer> buffer;
  uint64_t lease = 0;  // which AllocTensor of the buffer this came from
  uint64_t first = 0;  // in elements
  uint32_t element_bytes = 1;
  uint32_t end = 0;  // in bytes from the buffer's start; 0 is the buffer's own end
};

// A GlobalTensor without its element type.
struct Global {
  void* base = nullptr;
  uint64_t elements = UINT64_MAX;  // from `base`; unknown unless SetGlobalBuffer was told
  uint64_t first = 0;
  uint64_t element_bytes = 1;
};

int64_t block_index() noexcept;
int64_t block_count() noexcept;

// These two return a fault's cause, or "". It is valid until the thread's next call of the same
// one.
const char* run_kernel(int64_t blocks, const std::function<void()>& kernel);
const char* clear_fault() noexcept;

uint32_t launch_on_stream(int64_t blocks, void* stream,
                          const std::function<void()>& kernel) noexcept;

std::shared_ptr<Pipe> open_pipe() noexcept;
bool init_buffer(Pipe* pipe, std::shared_ptr<Pool>& pool, int64_t count, int64_t bytes) noexcept;
Local alloc_tensor(Pool* pool) noexcept;
void free_tensor(Pool* pool, const Local& tensor) noexcept;
bool enqueue(Pool* pool, int depth, const Local& tensor) noexcept;
Local dequeue(Pool* pool) noexcept;
Local whole_buffer(Pool* pool) noexcept;
Local part_of_buffer(Pool* pool, int64_t length, uint32_t element_bytes) noexcept;
Local reinterpret(const Local& tensor, uint32_t element_bytes) noexcept;

uint64_t size(const Local& tensor) noexcept;
uint64_t size(const Global& tensor) noexcept;
void* address(const Local& tensor) noexcept;
void* address(const Local& tensor, int64_t index) noexcept;
void get_value(const Local& tensor, int64_t index, void* value) noexcept;
void get_value(const Global& tensor, int64_t index, void* value) noexcept;
void set_value(const Local& tensor, int64_t index, const void* value) noexcept;
void set_value(const Global& tensor, int64_t index, const void* value) noexcept;

void data_copy(const Global& dst, const Local& src, int64_t count) noexcept;
void data_copy(const Local& dst, const Global& src, int64_t count) noexcept;
void data_copy(const Local& dst, const Local& src, int64_t count) noexcept;
void data_copy_pad(const Global& dst, const Local& src, int blocks, uint32_t bytes) noexcept;

struct Draw {
  const uint32_t* key;
  const uint32_t* counter;
  int rounds;
  bool as_float;
};

void philox_random(const Local& dst, const Draw& draw, int64_t count) noexcept;
void philox_random(const Local& dst, const Draw& draw, uint32_t stride, uint32_t row,
                   uint32_t column) noexcept;

uint16_t half_bits(float value) noexcept;
float half_value(uint16_t bits) noexcept;

}  // namespace detail
}  // namespace ascendc
}  // namespace samedice

#pragma GCC visibility pop
