// cuDNN's Forward and Backward beside the native calls, on the same memory.
#include <cudnn.h>

#include <algorithm>
#include <cstring>
#include <span>
#include <vector>

#include "harness.h"
#include "samedice/dropout.h"

namespace samedice::bench {
namespace {

constexpr float p = 0.1F;
constexpr std::uint64_t seed = 1;
constexpr std::size_t bytes = large * sizeof(float);

class Layer {
 public:
  Layer() {
    const bool failed =
        cudnnCreate(&handle_) || cudnnCreateTensorDescriptor(&tensor_) ||
        cudnnCreateDropoutDescriptor(&descriptor_) ||
        cudnnSetTensor4dDescriptor(tensor_, CUDNN_TENSOR_NCHW, CUDNN_DATA_FLOAT, 25, 100, 100,
                                   100) ||
        cudnnDropoutGetStatesSize(handle_, &states_bytes_) ||
        cudnnDropoutGetReserveSpaceSize(tensor_, &reserve_bytes_) ||
        cudaMalloc(&states_, states_bytes_) || cudaMalloc(&reserve_, reserve_bytes_) ||
        cudaMalloc(&x_, bytes) || cudaMalloc(&y_, bytes) ||
        cudaMemcpy(x_, input(DType::f32, {large}).data, bytes, cudaMemcpyHostToDevice);
    require(!failed, "cuDNN's set-up");

    native(false);
    const std::vector<float> want(y_, y_ + large);
    require(!cudnnSetDropoutDescriptor(descriptor_, handle_, p, states_, states_bytes_, seed),
            "cuDNN's seeding");
    std::memset(reserve_, 0, reserve_bytes_);
    for (const bool backward : {false, true}) {
      std::memset(y_, 0, bytes);
      call(backward);
      require(std::equal(want.begin(), want.end(), y_), "cuDNN's dropout");
    }
  }

  void call(bool backward) const {
    const auto pass = backward ? cudnnDropoutBackward : cudnnDropoutForward;
    const bool failed =
        pass(handle_, descriptor_, tensor_, x_, tensor_, y_, reserve_, reserve_bytes_) ||
        cudaDeviceSynchronize();
    require(!failed, "cuDNN's status");
  }

  void native(bool backward) const {
    const DropoutOptions options{.p = p, .seed = seed, .mask_padding = 4};
    const std::span mask(reserve_, reserve_bytes_);
    if (backward) return dropout_backward(ConstView(x_, {large}), mask, View(y_, {large}), options);
    dropout(ConstView(x_, {large}), View(y_, {large}), mask, options);
  }

 private:
  cudnnHandle_t handle_ = nullptr;
  cudnnTensorDescriptor_t tensor_ = nullptr;
  cudnnDropoutDescriptor_t descriptor_ = nullptr;
  std::size_t states_bytes_ = 0;
  std::size_t reserve_bytes_ = 0;
  void* states_ = nullptr;
  std::uint8_t* reserve_ = nullptr;
  float* x_ = nullptr;
  float* y_ = nullptr;
};

const Layer& layer() {
  static const Layer instance;
  return instance;
}

const bool registered = [] {
  for (const bool backward : {false, true}) {
    const std::string name = backward ? "cudnn/backward" : "cudnn/forward";
    add(name, large, [=]() -> Work { return [&on = layer(), backward] { on.call(backward); }; });
    add(name + "/native", large,
        [=]() -> Work { return [&on = layer(), backward] { on.native(backward); }; });
    show_time(name, name + "/native");
  }
  return true;
}();

}  // namespace
}  // namespace samedice::bench
