// The two tensors of a Forward or Backward call, turned into views of one shape.
#pragma once

#include <cudnn.h>

#include <cstdint>
#include <functional>
#include <string>

#include "device.h"
#include "samedice/view.h"

namespace samedice::cudnn {

struct TensorArgument {
  std::string name;  // "x"; its descriptor is then "xdesc"
  cudnnTensorDescriptor_t descriptor;
  const void* data;
};

// cuDNN asks only for equal element counts. Elements pair up in the row-major order of each shape.
class Operands {
 public:
  using Operator = std::function<void(const ConstView& in, const View& out)>;

  Operands(const TensorArgument& in, const TensorArgument& out);

  std::int64_t count() const { return in_.size(); }
  const Extent& in_extent() const { return in_extent_; }
  const Extent& out_extent() const { return out_extent_; }

  // Lets samedice judge the views, without touching memory.
  void check() const;
  void apply(cudaStream_t stream, const Operator& op) const;

 private:
  ConstView in_;
  View out_;
  Extent in_extent_;
  Extent out_extent_;
};

}  // namespace samedice::cudnn
