// The live objects behind one kind of C handle.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "common/immortal.h"

namespace samedice::compat {

// A handle is a serial number, not an address, and is never given out twice. So a destroyed one
// is always recognised, where an address might by then belong to a new object. Thread-safe.
template <class Object>
class Handles {
 public:
  // `tag` is a letter that no other table of the layer uses; it tells the kinds of handle apart.
  explicit Handles(char tag) : first_(static_cast<std::uintptr_t>(tag) << 56), next_(first_) {}

  void* add(std::shared_ptr<Object> object) {
    const std::lock_guard lock(mutex_);
    const std::uintptr_t key = next_;
    live_.emplace(key, std::move(object));
    next_ += 16;  // aligned like a pointer, for callers that keep flags in the low bits
    return reinterpret_cast<void*>(key);  // NOLINT(performance-no-int-to-ptr)
  }

  // Null unless the handle is live. The object outlives a concurrent remove().
  std::shared_ptr<Object> find(const void* handle) const {
    const std::lock_guard lock(mutex_);
    const auto found = live_.find(reinterpret_cast<std::uintptr_t>(handle));
    return found == live_.end() ? nullptr : found->second;
  }

  // Null unless the handle was live.
  std::shared_ptr<Object> remove(const void* handle) {
    const std::lock_guard lock(mutex_);
    auto node = live_.extract(reinterpret_cast<std::uintptr_t>(handle));
    return node ? std::move(node.mapped()) : nullptr;
  }

  std::vector<std::pair<const void*, std::shared_ptr<Object>>> all() const {
    const std::lock_guard lock(mutex_);
    std::vector<std::pair<const void*, std::shared_ptr<Object>>> entries;
    entries.reserve(live_.size());
    for (const auto& [key, object] : live_) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      entries.emplace_back(reinterpret_cast<const void*>(key), object);
    }
    return entries;
  }

  // Whether add() ever returned this handle.
  bool was_issued(const void* handle) const {
    const auto key = reinterpret_cast<std::uintptr_t>(handle);
    const std::lock_guard lock(mutex_);
    return key >= first_ && key < next_ && key % 16 == 0;
  }

  // Why a handle is not live, worded to follow the argument's name.
  std::string why_missing(const void* handle) const {
    if (handle == nullptr) return "is null";
    return was_issued(handle) ? "has been destroyed" : "is not a handle of this kind";
  }

 private:
  static_assert(sizeof(std::uintptr_t) == 8);

  const std::uintptr_t first_;
  mutable std::mutex mutex_;
  std::uintptr_t next_;
  std::unordered_map<std::uintptr_t, std::shared_ptr<Object>> live_;
};

// The table of a type that names its own tag.
template <class Object>
Handles<Object>& handles() {
  return immortal<Handles<Object>, Object::tag>();
}

}  // namespace samedice::compat
