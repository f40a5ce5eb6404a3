#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "executor.h"
#include "samedice/dropout.h"

namespace samedice::acl {

enum class MaskLength { exact, at_least };

// A mask operand as the contiguous bytes that samedice takes. A strided one is staged in the
// workspace.
class Mask {
 public:
  Mask(Plan& plan, int index, MaskLength length)
      : index_(index), bytes_(dropout_mask_bytes({plan.elements})) {
    Operand& mask = plan.operands[index];
    const Layout& layout = mask.use({ACL_UINT8});
    const bool exact = length == MaskLength::exact;
    if (layout.rank() != 1 || layout.shape[0] < bytes_ || (exact && layout.shape[0] != bytes_)) {
      refuse(std::string("the shape of ") + mask.name(), to_string(layout.shape),
             to_string(Dims{bytes_}) + (exact ? "" : " or longer") + " for " +
                 std::to_string(plan.elements) + " elements");
    }
    staged_ = bytes_ > 0 && layout.strides[0] != 1;
    if (staged_ && mask.is_output() && layout.strides[0] == 0) {
      throw Failure(ACLNN_ERR_PARAM_INVALID,
                    std::string(mask.name()) + " overlaps itself: its stride is 0");
    }
    if (staged_) plan.workspace_bytes = bytes_;
  }

  template <class Use>
  void read(const Call& call, const Use& use) const {
    stage(call, strided(call), staging(call));
    use(contiguous(call));
  }

  template <class Fill>
  void write(const Call& call, const Fill& fill) const {
    fill(contiguous(call));
    stage(call, staging(call), strided(call));
  }

 private:
  void stage(const Call& call, const View& from, const View& to) const {
    if (!staged_ || call.check_only) return;
    call.cuda ? copy(from, to, *call.cuda) : copy(from, to);
  }

  View strided(const Call& call) const {
    View view = call.operands[index_].view();
    view.shape = {bytes_};
    return view;
  }

  View staging(const Call& call) const { return {call.workspace, Layout(DType::u8, {bytes_})}; }

  std::span<std::uint8_t> contiguous(const Call& call) const {
    const Operand& mask = call.operands[index_];
    // samedice never sees where a staged mask lies, so that part of its check is made here.
    for (const Operand& other : call.operands) {
      if (staged_ && &other != &mask && (mask.is_output() || other.is_output()) &&
          mask.overlaps(other)) {
        throw Failure(ACLNN_ERR_PARAM_INVALID,
                      std::string(mask.name()) + " overlaps " + other.name());
      }
    }
    void* data = staged_ ? call.workspace : mask.view().data;
    return {static_cast<std::uint8_t*>(data), static_cast<std::size_t>(bytes_)};
  }

  int index_;
  std::int64_t bytes_;
  bool staged_;
};

}  // namespace samedice::acl
