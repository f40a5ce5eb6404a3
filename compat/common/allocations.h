// "Device" memory, be it ordinary or a GPU's. Its blocks are remembered, so that misuse can be
// named.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "common/host_memory.h"

namespace samedice::compat {

enum class MemoryKind { device, pinned };

struct MemorySource {
  void* (*allocate)(std::size_t bytes);  // null when memory has run out
  void (*free)(void* memory);
  // If set, is told of bytes that stay allocated but will not be used again.
  void (*retire)(char* first, std::size_t bytes) = nullptr;
};

inline constexpr MemorySource host_source{host_memory::allocate, std::free, host_memory::retire};

// Thread-safe. Problems come back as text worded to follow the argument's name.
class Allocations {
 public:
  struct Block {
    char* base;
    std::size_t bytes;
    MemoryKind kind;
    std::uint64_t serial;  // differs between blocks that have had the same address
    bool freed;
  };

  // Null when memory has run out.
  void* allocate(std::size_t bytes, MemoryKind kind, const MemorySource& source) {
    // Refused here because a sanitizer's allocator would abort instead.
    if (bytes > largest_block) return nullptr;
    Memory memory(static_cast<char*>(source.allocate(bytes + guard)), source.free);
    if (!memory) {
      forget_freed();
      memory.reset(static_cast<char*>(source.allocate(bytes + guard)));
    }
    if (!memory) return nullptr;
    if (source.retire != nullptr) source.retire(memory.get() + bytes, guard);
    const std::lock_guard lock(mutex_);
    const Block block{memory.get(), bytes, kind, ++serial_, false};
    blocks_.emplace(number(block.base), Entry{block, std::move(memory), source});
    if (kind == MemoryKind::device) device_bytes_ += bytes;
    return block.base;
  }

  // Gives back the room that freed blocks still take.
  void forget_freed() {
    const std::lock_guard lock(mutex_);
    while (!freed_.empty()) forget_oldest();
  }

  // Frees a block, or says why it cannot.
  [[nodiscard]] std::optional<std::string> release(void* address, MemoryKind kind) {
    const std::lock_guard lock(mutex_);
    const auto found = blocks_.find(number(address));
    if (found == blocks_.end()) {
      return holder(address) != nullptr
                 ? "points into an allocation, not at its start"
                 : "was not allocated by this runtime, or has already been freed";
    }
    const Block& block = found->second.block;
    if (block.freed) return "has already been freed (a double free)";
    if (block.kind != kind) {
      return block.kind == MemoryKind::device ? "is device memory, not pinned host memory"
                                              : "is pinned host memory, not device memory";
    }
    quarantine(found->second);
    return std::nullopt;
  }

  void release_all() {
    const std::lock_guard lock(mutex_);
    std::vector<Entry*> live;  // listed first, since quarantine() erases other entries
    for (auto& [address, entry] : blocks_) {
      if (!entry.block.freed) live.push_back(&entry);
    }
    for (Entry* entry : live) quarantine(*entry);
  }

  // The live or recently freed block that `address` points into, or just past.
  std::optional<Block> find(const void* address) const {
    const std::lock_guard lock(mutex_);
    const Block* block = holder(address);
    return block != nullptr ? std::optional(*block) : std::nullopt;
  }

  // What is wrong with touching `bytes` bytes at `address + offset`, judged by the block that
  // holds `address`. Memory from anywhere else has no known bounds, and passes.
  [[nodiscard]] std::optional<std::string> check(const void* address, std::size_t bytes,
                                                 std::int64_t offset = 0) const {
    const std::optional<Block> block = find(address);
    if (!block || bytes == 0) return std::nullopt;
    if (block->freed) return "points to memory that has been freed";
    const std::size_t inside = number(address) - number(block->base);
    if (offset < -static_cast<std::int64_t>(inside)) return "starts before its allocation";
    const std::size_t first = inside + static_cast<std::size_t>(offset);
    if (first <= block->bytes && bytes <= block->bytes - first) return std::nullopt;
    return "runs past the end of its allocation: it needs " + std::to_string(bytes) +
           " bytes from byte " + std::to_string(first) + ", and the allocation has " +
           std::to_string(block->bytes);
  }

  std::size_t device_bytes() const {
    const std::lock_guard lock(mutex_);
    return device_bytes_;
  }

  // Of the device blocks that have been freed and are still remembered.
  std::size_t freed_device_bytes() const {
    const std::lock_guard lock(mutex_);
    std::size_t bytes = 0;
    for (const std::uintptr_t address : freed_) {
      const Block& block = blocks_.at(address).block;
      if (block.kind == MemoryKind::device) bytes += block.bytes;
    }
    return bytes;
  }

 private:
  using Memory = std::unique_ptr<char, void (*)(void*)>;
  struct Entry {
    Block block;
    Memory memory;
    MemorySource source;
  };

  static constexpr std::size_t largest_block = std::size_t{1} << 39;
  // Owned but not usable, so that a pointer just past a block is still known to belong to it.
  static constexpr std::size_t guard = 64;
  static constexpr std::size_t quarantine_blocks = 1024;
  static constexpr std::size_t quarantine_bytes = std::size_t{1} << 30;

  static std::uintptr_t number(const void* address) {
    return reinterpret_cast<std::uintptr_t>(address);
  }

  const Block* holder(const void* address) const {
    auto after = blocks_.upper_bound(number(address));
    if (after == blocks_.begin()) return nullptr;
    const Block& block = (--after)->second.block;
    return number(address) - number(block.base) < block.bytes + guard ? &block : nullptr;
  }

  // A freed block keeps its addresses for a while. Were they reused at once, a stale pointer
  // could not be told from a good one.
  void quarantine(Entry& entry) {
    Block& block = entry.block;
    freed_.push_back(number(block.base));
    block.freed = true;
    freed_bytes_ += block.bytes;
    if (block.kind == MemoryKind::device) device_bytes_ -= block.bytes;
    const auto retire = entry.source.retire;
    if (retire != nullptr) retire(block.base, block.bytes);
    const std::size_t always_kept = retire != nullptr ? 1 : 0;  // a retired block takes no room
    while (freed_.size() > quarantine_blocks ||
           (freed_.size() > always_kept && freed_bytes_ > quarantine_bytes)) {
      forget_oldest();
    }
  }

  void forget_oldest() {
    const auto oldest = blocks_.find(freed_.front());
    freed_bytes_ -= oldest->second.block.bytes;
    blocks_.erase(oldest);
    freed_.pop_front();
  }

  mutable std::mutex mutex_;
  std::map<std::uintptr_t, Entry> blocks_;
  std::deque<std::uintptr_t> freed_;  // oldest first
  std::size_t freed_bytes_ = 0;
  std::size_t device_bytes_ = 0;
  std::uint64_t serial_ = 0;
};

}  // namespace samedice::compat
