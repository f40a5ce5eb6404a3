#include "history.h"

#include <string>

#include "common/text.h"
#include "status.h"

namespace samedice::cudnn {
namespace {

[[noreturn]] void need_reserve(const std::string& reason) {
  refuse("reserveSpace is null, and " + reason +
         "; pass a reserve space (see cudnnDropoutGetReserveSpaceSize) to Forward and Backward");
}

}  // namespace

void History::retire_latest() {
  if (latest_ && !latest_->answered) {
    skipped_ = true;
    skipped_without_reserve_ |= !latest_->with_reserve;
  }
  latest_.reset();
}

void History::add_forward(const Call& call, const std::optional<Draw>& draw, bool with_reserve) {
  const std::lock_guard lock(mutex_);
  retire_latest();
  latest_ = Forward{call, draw, with_reserve};
}

void History::forget_latest() {
  const std::lock_guard lock(mutex_);
  retire_latest();
}

Draw History::answer(const Call& call, bool captured) {
  // The graph could outlive the descriptor, and with it the copy of the draw.
  if (captured) need_reserve("the stream is being captured");
  const std::lock_guard lock(mutex_);
  if (!latest_) need_reserve("no Forward has used this descriptor since it was created or seeded");
  const Call& forward = latest_->call;
  if (call.states != forward.states) need_reserve("the latest Forward used other states");
  if (call.dropout != forward.dropout) {
    need_reserve("the latest Forward had a dropout of " + compat::to_text(forward.dropout) +
                 ", not " + compat::to_text(call.dropout));
  }
  if (call.count != forward.count) {
    need_reserve("the latest Forward had " + std::to_string(forward.count) + " elements, not " +
                 std::to_string(call.count));
  }
  if (!latest_->draw) need_reserve("on a GPU, the latest Forward had one or was captured");
  if (call.stream != forward.stream) need_reserve("the latest Forward was on another stream");
  // A second Backward, or one that lacks the reserve space its Forward had, is more likely to
  // belong to a Forward that is still waiting.
  if ((latest_->answered && skipped_) || (latest_->with_reserve && skipped_without_reserve_)) {
    need_reserve("this call may belong to an earlier Forward, but only the latest mask is known");
  }
  latest_->answered = true;
  return *latest_->draw;
}

}  // namespace samedice::cudnn
