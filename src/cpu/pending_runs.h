#pragma once

#include <cstdint>
#include <utility>
#include <vector>

namespace samedice::cpu {

// Outputs whose values wait in a buffer, a tile each, until the next block's sums replace them.
template <class Output>
class PendingRuns {
 public:
  void make_room(std::int64_t tiles) { slots_.resize(tiles); }
  bool has_room() const { return !slots_.empty(); }

  Output& put(std::int64_t tile) {
    slots_[tile].waits = true;
    return slots_[tile].run;
  }
  // What the caller must now write, or null.
  const Output* take(std::int64_t tile) {
    return has_room() && std::exchange(slots_[tile].waits, false) ? &slots_[tile].run : nullptr;
  }
  void flush(void (*write)(const Output&)) {
    for (Slot& slot : slots_) {
      if (std::exchange(slot.waits, false)) write(slot.run);
    }
  }

 private:
  struct Slot {
    Output run;
    bool waits;
  };
  std::vector<Slot> slots_;
};

}  // namespace samedice::cpu
