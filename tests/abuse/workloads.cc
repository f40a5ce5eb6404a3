#include "workloads.h"

#include <acl/acl.h>
#include <aclnnop/aclnn_cross_entropy_loss.h>
#include <aclnnop/aclnn_dropout_v3.h>
#include <cudnn.h>
#include <kernel_operator.h>

#include <algorithm>

#include "allocator.h"
#include "samedice/samedice.h"

namespace samedice::test {

Arrays::Arrays(std::int64_t rows, std::int64_t columns)
    : rows(rows),
      columns(columns),
      x(rows * columns),
      out(x.size()),
      per_row(rows),
      target(rows),
      mask(dropout_mask_bytes({rows, columns})) {
  randn({x.data(), {rows, columns}}, {});
  randint({target.data(), {rows}}, 0, columns, {});
}

namespace {

View matrix(Arrays& a, std::vector<float>& values) { return {values.data(), {a.rows, a.columns}}; }

View transposed(Arrays& a, std::vector<float>& values) {
  return {values.data(), {a.rows, a.columns}, {1, a.rows}};
}

ConstView target(Arrays& a) { return {a.target.data(), {a.rows}}; }
View per_row(Arrays& a) { return {a.per_row.data(), {a.rows}}; }

bool dropouts(Arrays& a) {
  static const Profile small_gpu = Profile::cuda(1, 256);
  const View out = matrix(a, a.out);
  dropout(transposed(a, a.x), out, a.mask, {.p = 0.1, .profile = small_gpu});
  dropout(out, out, {.p = 0.1, .profile = small_gpu});
  dropout(out, out, {.p = 0.1, .shared_axes = 1});
  dropout_add(out, {.residual = matrix(a, a.x)}, out, {.p = 0.1});
  dropout_backward(out, a.mask, out, {.p = 0.1});
  return true;
}

bool distributions(Arrays& a) {
  philox(matrix(a, a.out));
  bernoulli(matrix(a, a.out), matrix(a, a.out), {});
  copy(matrix(a, a.out), transposed(a, a.x));
  randn(transposed(a, a.out), {.shard = Shard{{a.rows, a.columns + 3}, {0, 1}}});
  return true;
}

bool losses(Arrays& a) {
  const View out = matrix(a, a.out);
  cross_entropy(transposed(a, a.x), target(a), {.grad = out}, {.label_smoothing = 0.1});
  cross_entropy_backward(out, target(a), {}, out);
  token_stats(out, target(a), {.entropy = per_row(a)});
  token_stats_backward(out, target(a), {.entropy = per_row(a)}, out);
  return true;
}

void multiply(const MatrixProduct& p) {
  const auto* a = static_cast<const float*>(p.a);
  const auto* b = static_cast<const float*>(p.b);
  for (std::int64_t i = 0; i < p.m * p.n; ++i) {
    const std::int64_t row = i / p.n;
    const std::int64_t column = i % p.n;
    float& sum = static_cast<float*>(p.c)[row * p.ldc + column];
    if (!p.accumulate) sum = 0;
    for (std::int64_t k = 0; k < p.k; ++k) {
      sum += a[p.transpose_a ? k * p.lda + row : row * p.lda + k] *
             b[p.transpose_b ? column * p.ldb + k : k * p.ldb + column];
    }
  }
}

bool fused_loss(Arrays& a) {
  const LinearLogits logits{{a.x.data(), {a.rows, 1}}, {a.x.data(), {a.columns, 1}}, {}, multiply};
  const LinearGradients grad{View(a.per_row.data(), {a.rows, 1}),
                             View(a.out.data(), {a.columns, 1})};
  linear_cross_entropy(logits, target(a), {.grad = grad});
  return true;
}

aclTensor* acl_tensor(void* data, aclDataType type, const Dims& shape) {
  return aclCreateTensor(shape.begin(), shape.size(), type, nullptr, 0, ACL_FORMAT_ND, nullptr, 0,
                         data);
}

bool acl(Arrays& a) {
  const Dims shape{a.rows, a.columns};
  aclTensor* const x = acl_tensor(a.x.data(), ACL_FLOAT, shape);
  aclTensor* const out = acl_tensor(a.out.data(), ACL_FLOAT, shape);
  aclTensor* const mask = acl_tensor(a.mask.data(), ACL_UINT8, {std::ssize(a.mask)});
  aclTensor* const labels = acl_tensor(a.target.data(), ACL_INT64, {a.rows});
  aclTensor* const loss = acl_tensor(a.per_row.data(), ACL_FLOAT, {1});
  aclrtContext context = nullptr;
  aclrtStream stream = nullptr;
  aclOpExecutor* first = nullptr;
  aclOpExecutor* second = nullptr;
  void* memory = nullptr;
  std::uint64_t bytes = 0;
  const bool done =
      !aclrtCreateContext(&context, 0) && !aclrtCreateStream(&stream) &&
      !aclnnDropoutV3GetWorkspaceSize(x, nullptr, 0.1, 1, 0, out, mask, &bytes, &first) &&
      !aclnnCrossEntropyLossGetWorkspaceSize(out, labels, nullptr, nullptr, -100, 0, 0, false, loss,
                                             out, nullptr, nullptr, &bytes, &second) &&
      !aclnnDropoutV3(nullptr, 0, first, stream) &&
      !aclnnCrossEntropyLoss(nullptr, 0, second, stream) &&
      // With a timeout the caller only waits, and the stream's thread does the work.
      !aclrtSynchronizeStreamWithTimeout(stream, 1'000'000) && !aclrtMalloc(&memory, 64, {});
  stop_failing();
  aclrtFree(memory);
  aclDestroyAclOpExecutor(first);
  aclDestroyAclOpExecutor(second);
  for (aclTensor* each : {x, out, mask, labels, loss}) aclDestroyTensor(each);
  aclrtDestroyContext(context);
  return done;
}

bool cudnn(Arrays& a) {
  const int rows = static_cast<int>(a.rows);
  const int columns = static_cast<int>(a.columns);
  cudnnHandle_t handle = nullptr;
  cudnnDropoutDescriptor_t dropout = nullptr;
  cudnnTensorDescriptor_t x = nullptr;
  cudnnTensorDescriptor_t y = nullptr;
  void* states = nullptr;
  // Strided tensors of different shapes, which need a copy.
  const bool ready =
      !cudnnCreate(&handle) && !cudnnCreateDropoutDescriptor(&dropout) &&
      !cudnnCreateTensorDescriptor(&x) && !cudnnCreateTensorDescriptor(&y) &&
      !cudnnSetTensor4dDescriptor(x, CUDNN_TENSOR_NHWC, CUDNN_DATA_FLOAT, 1, rows, columns, 1) &&
      !cudnnSetTensor4dDescriptor(y, CUDNN_TENSOR_NHWC, CUDNN_DATA_FLOAT, 1, columns, rows, 1) &&
      !cudaMalloc(&states, 24) && !cudnnSetDropoutDescriptor(dropout, handle, 0.1F, states, 24, 1);
  const auto forward = [&] {
    return !cudnnDropoutForward(handle, dropout, x, a.x.data(), y, a.out.data(), a.mask.data(),
                                a.mask.size());
  };
  bool done = false;
  // A Forward that fails leaves the states as they were, so a second try draws the same mask.
  for (int tries = 0; ready && !done && tries < 2; ++tries) done = forward();
  stop_failing();
  cudaFree(states);
  for (const auto each : {x, y}) cudnnDestroyTensorDescriptor(each);
  cudnnDestroyDropoutDescriptor(dropout);
  cudnnDestroy(handle);
  return done;
}

void kernel(GM_ADDR out, std::int64_t count) {
  const std::int64_t block = AscendC::GetBlockIdx();
  AscendC::GlobalTensor<float> global;
  global.SetGlobalBuffer(reinterpret_cast<float*>(out) + block * count, count);
  AscendC::TPipe pipe;
  AscendC::TQue<AscendC::TPosition::VECOUT, 1> queue;
  pipe.InitBuffer(queue, 1, count * size_of(DType::f32));
  AscendC::LocalTensor<float> local = queue.AllocTensor<float>();
  AscendC::PhiloxRandom<10>(local, {static_cast<std::uint32_t>(block), 0}, {0, 0, 0, 0}, count);
  queue.EnQue(local);
  local = queue.DeQue<float>();
  AscendC::DataCopy(global, local, count);
  queue.FreeTensor(local);
}

bool ascend_kernel(Arrays& a) {
  const std::int64_t blocks = std::min<std::int64_t>(a.rows, 4);
  return ascendc::launch(blocks, kernel, a.out.data(), a.columns).ok();
}

}  // namespace

const std::vector<Workload> workloads = {{"dropout", dropouts},
                                         {"random", distributions},
                                         {"loss", losses},
                                         {"fused_loss", fused_loss},
                                         {"acl", acl},
                                         {"cudnn", cudnn},
                                         {"ascendc", ascend_kernel}};

}  // namespace samedice::test
