// Host code as it is written for an Ascend NPU: dropout and cross-entropy, forward and backward,
// on one stream. It trains the logits themselves, so the loss falls.
#include <acl/acl.h>
#include <aclnnop/aclnn_cross_entropy_loss.h>
#include <aclnnop/aclnn_cross_entropy_loss_grad.h>
#include <aclnnop/aclnn_dropout_do_mask.h>
#include <aclnnop/aclnn_dropout_v3.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <vector>

namespace {

void check(int status) {
  if (status == ACL_SUCCESS) return;
  std::fprintf(stderr, "error %d: %s\n", status, aclGetRecentErrMsg());
  std::exit(1);
}

// Device memory and its descriptor.
class Tensor {
 public:
  Tensor(aclDataType type, const std::vector<int64_t>& shape) : bytes_(aclDataTypeSize(type)) {
    std::vector<int64_t> strides(shape.size(), 1);
    for (size_t axis = shape.size() - 1; axis > 0; --axis) {
      strides[axis - 1] = strides[axis] * shape[axis];
    }
    bytes_ *= strides[0] * shape[0];
    check(aclrtMalloc(&data_, bytes_, ACL_MEM_MALLOC_HUGE_FIRST));
    descriptor_ = aclCreateTensor(shape.data(), shape.size(), type, strides.data(), 0,
                                  ACL_FORMAT_ND, shape.data(), shape.size(), data_);
  }
  Tensor(const Tensor&) = delete;
  Tensor& operator=(const Tensor&) = delete;
  ~Tensor() {
    aclDestroyTensor(descriptor_);
    aclrtFree(data_);
  }

  operator aclTensor*() const { return descriptor_; }
  void upload(const void* host) {
    check(aclrtMemcpy(data_, bytes_, host, bytes_, ACL_MEMCPY_HOST_TO_DEVICE));
  }
  void download(void* host) const {
    check(aclrtMemcpy(host, bytes_, data_, bytes_, ACL_MEMCPY_DEVICE_TO_HOST));
  }

 private:
  size_t bytes_;
  void* data_ = nullptr;
  aclTensor* descriptor_ = nullptr;
};

// An operator has two phases: the first checks and plans, the second launches.
template <class First, class Second, class... Arguments>
void launch(aclrtStream stream, First first, Second second, Arguments&&... arguments) {
  uint64_t bytes = 0;
  aclOpExecutor* executor = nullptr;
  check(first(arguments..., &bytes, &executor));
  void* workspace = nullptr;
  if (bytes > 0) check(aclrtMalloc(&workspace, bytes, ACL_MEM_MALLOC_HUGE_FIRST));
  check(second(workspace, bytes, executor, stream));
  if (bytes > 0) {
    check(aclrtSynchronizeStream(stream));
    check(aclrtFree(workspace));
  }
}

void train(aclrtStream stream) {
  const int64_t rows = 64;
  const int64_t classes = 10;
  const int64_t seed = 7;
  const int64_t ignore_index = -100;
  const double p = 0.1;
  char mean[] = "mean";

  Tensor logits(ACL_FLOAT, {rows, classes});
  Tensor dropped(ACL_FLOAT, {rows, classes});
  Tensor mask(ACL_UINT8, {(rows * classes + 127) / 128 * 16});
  Tensor target(ACL_INT64, {rows});
  Tensor loss(ACL_FLOAT, {1});
  Tensor log_prob(ACL_FLOAT, {rows, classes});
  Tensor grad_loss(ACL_FLOAT, {1});
  Tensor grad(ACL_FLOAT, {rows, classes});

  std::vector<int64_t> labels(rows);
  for (int64_t row = 0; row < rows; ++row) labels[row] = row % classes;
  target.upload(labels.data());
  const float one = 1;
  grad_loss.upload(&one);

  std::vector<float> weights(rows * classes, 0);
  std::vector<float> gradient(rows * classes);
  // At least samedice::dropout_safe_increment, in any type. With less, masks would repeat.
  const int64_t increment = 8 * (rows * classes / 319488 + 1);
  for (int64_t step = 0; step <= 20; ++step) {
    logits.upload(weights.data());
    launch(stream, aclnnDropoutV3GetWorkspaceSize, aclnnDropoutV3, logits, nullptr, p, seed,
           step * increment, dropped, mask);
    launch(stream, aclnnCrossEntropyLossGetWorkspaceSize, aclnnCrossEntropyLoss, dropped, target,
           nullptr, mean, ignore_index, 0.0, 0.0, false, loss, log_prob, nullptr, nullptr);
    launch(stream, aclnnCrossEntropyLossGradGetWorkspaceSize, aclnnCrossEntropyLossGrad, grad_loss,
           log_prob, target, nullptr, nullptr, nullptr, mean, ignore_index, 0.0, 0.0, grad);
    launch(stream, aclnnDropoutDoMaskGetWorkspaceSize, aclnnDropoutDoMask, grad, mask, p, grad);
    check(aclrtSynchronizeStream(stream));

    float value = 0;
    loss.download(&value);
    if (step % 5 == 0) std::printf("step %2d  loss %.2f\n", static_cast<int>(step), value);
    grad.download(gradient.data());
    for (size_t i = 0; i < weights.size(); ++i) weights[i] -= 20 * gradient[i];
  }
}

}  // namespace

int main() {
  aclrtStream stream = nullptr;
  check(aclInit(nullptr));
  check(aclrtSetDevice(0));
  check(aclrtCreateStream(&stream));
  train(stream);
  check(aclrtDestroyStream(stream));
  check(aclrtResetDevice(0));
  check(aclFinalize());
}
