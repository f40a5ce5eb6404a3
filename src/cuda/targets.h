// Reading rows' index targets and their class weights in a kernel.
#pragma once

#include <cstdint>

#include "cuda/strided.h"
#include "math/targets.h"
#include "plan/softmax.h"

namespace samedice::cuda {

class Targets {
 public:
  explicit Targets(const plan::Softmax& plan)
      : dtype_(plan.target.dtype), classes_(plan.total_classes), ignore_index_(plan.ignore_index) {
    if (!plan.probabilities) {
      data_ = plan.target.data;
      walk_ = walk_of(plan.row_shape, plan.target.strides);
    }
    if (!plan.weight) return;
    weights_ = plan.weight->data;
    weight_dtype_ = plan.weight->dtype;
    weight_stride_ = plan.weight->strides[0];
  }

  // The class, or one of the constants in math/targets.h.
  SAMEDICE_DEVICE std::int64_t of(std::int64_t row) const {
    if (data_ == nullptr) return math::target_is_soft;
    const std::int64_t value = load_index(data_, dtype_, walk_.offsets(row).of[0]);
    return math::classify_target(value, classes_, ignore_index_);
  }

  // 0 for a row that has no class.
  template <class Real>
  SAMEDICE_DEVICE Real weight(std::int64_t target) const {
    if (target < 0) return 0;
    return weights_ == nullptr
               ? 1
               : load_as<Real, true>(weights_, weight_dtype_, target * weight_stride_);
  }

 private:
  const void* data_ = nullptr;
  const void* weights_ = nullptr;
  DType dtype_, weight_dtype_ = DType::f32;
  std::int64_t classes_, ignore_index_, weight_stride_ = 0;
  Walk<1> walk_;
};

}  // namespace samedice::cuda
