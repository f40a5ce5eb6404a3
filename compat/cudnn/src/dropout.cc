// cudnnDropoutForward and cudnnDropoutBackward.
#include "samedice/dropout.h"

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "device.h"
#include "dropout_descriptor.h"
#include "handle.h"
#include "operands.h"
#include "states.h"
#include "status.h"
#include "tensor_descriptor.h"

namespace samedice::cudnn {
namespace {

// Gives cuDNN's own reserve size. MXNet aborts if it is asked for more.
constexpr int reserve_padding = 4;

std::size_t reserve_bytes(std::int64_t count) {
  return dropout_mask_bytes({count}, {.mask_padding = reserve_padding});
}

void require_apart(const Extent& a, const Extent& b) {
  const std::uintptr_t a_first = reinterpret_cast<std::uintptr_t>(a.address) + a.offset;
  const std::uintptr_t b_first = reinterpret_cast<std::uintptr_t>(b.address) + b.offset;
  if (a_first < b_first + b.bytes && b_first < a_first + a.bytes) {
    refuse(a.name + " overlaps " + b.name + "; they must not share memory");
  }
}

// One call, checked, and holding nothing that the caller may destroy before a graph runs it.
class Pass {
 public:
  Pass(cudaStream_t stream, cudnnDropoutDescriptor_t descriptor, const TensorArgument& in,
       const TensorArgument& out, void* reserve, std::size_t bytes)
      : stream_(stream),
        cuda_(cuda_for(stream)),
        descriptor_(dropout_descriptor(descriptor)),
        operands_(in, out) {
    const std::size_t needed = reserve_bytes(operands_.count());
    if (reserve == nullptr && bytes != 0) {
      refuse("reserveSpace is null, but its size is " + std::to_string(bytes) +
             "; pass a reserve space, or a size of 0 to do without one");
    }
    if (reserve != nullptr && bytes < needed) {
      refuse("the reserve space is too small: reserveSpaceSizeInBytes is " + std::to_string(bytes) +
             ", and cudnnDropoutGetReserveSpaceSize asks for " + std::to_string(needed));
    }
    if (reserve != nullptr) mask_ = {static_cast<std::uint8_t*>(reserve), needed};
    check_memory();

    const Extent states{"states", descriptor_.states, states_bytes};
    for (const Extent& tensor : {operands_.in_extent(), operands_.out_extent()}) {
      require_apart(states, tensor);
      require_apart(reserve_extent(), tensor);
    }
    require_apart(reserve_extent(), states);
    operands_.check();
  }

  void forward() const {
    if (!cuda_) check_memory();
    History& history = *descriptor_.history;
    // Only a call without a reserve space makes a GPU keep a copy of its draw.
    DrawCopies* copies = mask_.empty() && !is_captured(stream_) ? &history.copies : nullptr;
    std::optional<Draw> kept;
    // In this order, so that a failure to get the operands' scratch memory draws nothing.
    operands_.apply(stream_, [&](const ConstView& x, const View& y) {
      kept = draw_next(descriptor_.states, stream_, copies, [&](const Draw& draw) {
        if (mask_.empty()) return dropout(x, y, options(draw));
        dropout(x, y, mask_, options(draw));
      });
    });
    history.add_forward(call(), kept, !mask_.empty());
  }

  void backward() const {
    if (!cuda_) check_memory();
    const Draw draw =
        mask_.empty() ? descriptor_.history->answer(call(), is_captured(stream_)) : Draw{};
    operands_.apply(stream_, [&](const ConstView& dy, const View& dx) {
      if (mask_.empty()) return dropout_backward(dy, Layout(dy), dx, options(draw));
      dropout_backward(dy, mask_, dx, options(draw));
    });
  }

 private:
  // Done again when the work runs, which in the stand-in's graphs can be after the memory has been
  // freed.
  void check_memory() const {
    descriptor_.require_states();
    require_memory(operands_.in_extent(), stream_);
    require_memory(operands_.out_extent(), stream_);
    if (!mask_.empty()) require_memory(reserve_extent(), stream_);
  }

  Extent reserve_extent() const { return {"reserveSpace", mask_.data(), mask_.size()}; }

  History::Call call() const {
    return {descriptor_.states, descriptor_.dropout, operands_.count(), cuda_ ? stream_ : nullptr};
  }

  DropoutOptions options(const Draw& draw) const {
    std::optional<Cuda> cuda = cuda_;
    if (cuda) cuda->random_state = draw.on_gpu;
    return {.p = descriptor_.dropout,
            .seed = draw.seed,
            .offset = draw.offset,
            .mask_padding = reserve_padding,
            .cuda = cuda};
  }

  cudaStream_t stream_;
  std::optional<Cuda> cuda_;
  DropoutDescriptor descriptor_;
  Operands operands_;
  std::span<std::uint8_t> mask_;  // empty without a reserve space
};

}  // namespace
}  // namespace samedice::cudnn

using namespace samedice::cudnn;

cudnnStatus_t cudnnDropoutGetReserveSpaceSize(cudnnTensorDescriptor_t xdesc, size_t* sizeInBytes) {
  return guarded(__func__, [&] {
    const TensorDescriptor x = tensor_descriptor("xdesc", xdesc);
    not_null("sizeInBytes", sizeInBytes);
    if (x.type == CUDNN_DATA_INT8) {
      refuse("xdesc is CUDNN_DATA_INT8, which dropout does not take", CUDNN_STATUS_NOT_SUPPORTED);
    }
    *sizeInBytes = reserve_bytes(x.count());
  });
}

cudnnStatus_t cudnnDropoutForward(cudnnHandle_t handle, cudnnDropoutDescriptor_t dropoutDesc,
                                  cudnnTensorDescriptor_t xdesc, const void* x,
                                  cudnnTensorDescriptor_t ydesc, void* y, void* reserveSpace,
                                  size_t reserveSpaceSizeInBytes) {
  return guarded(__func__, [&] {
    cudaStream_t stream = stream_of(handle);
    const Pass pass(stream, dropoutDesc, {"x", xdesc, x}, {"y", ydesc, y}, reserveSpace,
                    reserveSpaceSizeInBytes);
    submit(stream, [pass] { pass.forward(); });
  });
}

cudnnStatus_t cudnnDropoutBackward(cudnnHandle_t handle, cudnnDropoutDescriptor_t dropoutDesc,
                                   cudnnTensorDescriptor_t dydesc, const void* dy,
                                   cudnnTensorDescriptor_t dxdesc, void* dx, void* reserveSpace,
                                   size_t reserveSpaceSizeInBytes) {
  return guarded(__func__, [&] {
    cudaStream_t stream = stream_of(handle);
    const Pass pass(stream, dropoutDesc, {"dy", dydesc, dy}, {"dx", dxdesc, dx}, reserveSpace,
                    reserveSpaceSizeInBytes);
    submit(stream, [pass] { pass.backward(); });
  });
}
