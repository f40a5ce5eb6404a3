// What a descriptor remembers of its Forward calls, so that a Backward with no reserve space can
// draw the mask again, and can tell when it might draw the wrong one.
#pragma once

#include <cstdint>
#include <mutex>
#include <optional>

#include "states.h"

namespace samedice::cudnn {

// Thread-safe.
class History {
 public:
  // What a Backward must have in common with its Forward.
  struct Call {
    const void* states;
    float dropout;
    std::int64_t count;
    const void* stream;  // null on the CPU, where any will do
  };

  void add_forward(const Call& call, const std::optional<Draw>& draw, bool with_reserve);
  // For when the states are seeded again.
  void forget_latest();
  // The latest Forward's draw, for a Backward with no reserve space.
  Draw answer(const Call& call, bool captured);

  DrawCopies copies;

 private:
  struct Forward {
    Call call;
    std::optional<Draw> draw;
    bool with_reserve;
    bool answered = false;  // by a Backward with no reserve space
  };

  void retire_latest();

  std::mutex mutex_;
  std::optional<Forward> latest_;
  // Whether an earlier Forward went unanswered, so that a Backward may yet be meant for it.
  bool skipped_ = false;
  bool skipped_without_reserve_ = false;
};

}  // namespace samedice::cudnn
