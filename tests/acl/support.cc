#include "acl/support.h"

#include <algorithm>
#include <cstdlib>
#include <string>

namespace samedice::test {

void ok(int status, const char* file, int line) {
  if (status != ACL_SUCCESS) ADD_FAILURE_AT(file, line) << status << ": " << aclGetRecentErrMsg();
}

void fails(int status, int expected, const char* mention, const char* file, int line) {
  const std::string message = aclGetRecentErrMsg();
  if (status == expected && message.find(mention) != std::string::npos) return;
  ADD_FAILURE_AT(file, line) << "wanted " << expected << " and \"" << mention << "\", got "
                             << status << " and \"" << message << '"';
}

bool on_gpu() {
  const char* device = std::getenv("SAMEDICE_ACL_DEVICE");
  return device != nullptr && std::string(device) == "cuda";
}

void Acl::SetUp() {
  setenv("SAMEDICE_QUIET", "1", 1);
  ok(aclInit(nullptr));
  ok(aclrtSetDevice(0));
  ok(aclrtCreateStream(&stream));
  ok(aclrtCreateStream(&filler_));
}

void Acl::TearDown() {
  ok(aclrtSynchronizeDevice());
  for (aclTensor* tensor : tensors_) aclDestroyTensor(tensor);  // a test may have done so
  for (void* block : memory_) ok(aclrtFree(block));
  ok(aclrtDestroyStream(stream));
  ok(aclrtResetDevice(0));
  ok(aclFinalize());
}

void* Acl::device(std::size_t bytes) {
  void* block = nullptr;
  ok(aclrtMalloc(&block, bytes, ACL_MEM_MALLOC_HUGE_FIRST));
  // Not aclrtMemset, which would wait for the streams that a test is keeping busy.
  ok(aclrtMemsetAsync(block, bytes, 0xff, bytes, filler_));
  ok(aclrtSynchronizeStream(filler_));
  memory_.push_back(block);
  return block;
}

void* Acl::device_copy(const std::vector<float>& values) {
  const std::size_t bytes = values.size() * sizeof(float);
  void* block = device(bytes);
  ok(aclrtMemcpy(block, bytes, values.data(), bytes, ACL_MEMCPY_HOST_TO_DEVICE));
  return block;
}

aclTensor* Acl::describe(void* data, aclDataType type, const Sizes& shape, const Sizes& strides,
                         std::int64_t offset, aclFormat format) {
  return tensors_.emplace_back(aclCreateTensor(shape.data(), shape.size(), type,
                                               strides.empty() ? nullptr : strides.data(), offset,
                                               format, shape.data(), shape.size(), data));
}

aclTensor* Acl::fresh(aclDataType type, const Sizes& shape) {
  std::size_t bytes = aclDataTypeSize(type);
  for (const std::int64_t size : shape) bytes *= size;
  return describe(device(bytes), type, shape);
}

aclTensor* Acl::describe(Tensor& tensor) {
  constexpr aclDataType types[] = {ACL_FLOAT, ACL_FLOAT16, ACL_BF16, ACL_DOUBLE,
                                   ACL_UINT8, ACL_INT32,   ACL_INT64};
  const View view = tensor.view();
  std::int64_t offset = 0;
  std::int64_t length = 1;
  for (int axis = 0; axis < view.rank() && tensor.size() > 0; ++axis) {
    const std::int64_t reach = (view.shape[axis] - 1) * view.strides[axis];
    offset += std::max<std::int64_t>(-reach, 0);
    length += std::abs(reach);
  }
  void* const host = static_cast<char*>(view.data) - offset * size_of(view.dtype);
  Mirror storage{host, host, static_cast<std::size_t>(length * size_of(view.dtype))};
  if (on_gpu()) {
    // A tensor that is described twice has one copy, aligned as the tensor is.
    const auto same = std::find_if(mirrors_.begin(), mirrors_.end(), [&](const auto& other) {
      return other.second.host == host && other.second.bytes == storage.bytes;
    });
    const std::size_t lead = reinterpret_cast<std::uintptr_t>(host) % 16;
    storage.device = same != mirrors_.end()
                         ? same->second.device
                         : static_cast<char*>(device(lead + storage.bytes)) + lead;
  }
  aclTensor* const described = tensors_.emplace_back(
      aclCreateTensor(view.shape.begin(), view.rank(), types[static_cast<int>(view.dtype)],
                      view.strides.begin(), offset, ACL_FORMAT_ND, &length, 1, storage.device));
  mirrors_[described] = storage;
  mirror(described, ACL_MEMCPY_HOST_TO_DEVICE);
  return described;
}

void Acl::mirror(aclTensor* tensor, aclrtMemcpyKind direction) {
  if (!on_gpu() || !mirrors_.contains(tensor)) return;
  const auto [host, device, bytes] = mirrors_.at(tensor);
  const bool up = direction == ACL_MEMCPY_HOST_TO_DEVICE;
  ok(aclrtMemcpy(up ? device : host, bytes, up ? host : device, bytes, direction));
}

void Acl::keep_busy(aclrtStream on) {
  constexpr std::size_t bytes = 2 << 20;
  void* block = device(bytes);
  for (int i = 0; i < 16; ++i) ok(aclrtMemsetAsync(block, bytes, i, bytes, on));
}

int Acl::dropout_v3(aclTensor* input, double p, std::int64_t seed, std::int64_t offset,
                    aclTensor* out, aclTensor* mask) {
  return run(aclnnDropoutV3GetWorkspaceSize, aclnnDropoutV3, input, nullptr, p, seed, offset, out,
             mask);
}

std::vector<float> download(const void* data, std::size_t count) {
  std::vector<float> values(count);
  const std::size_t bytes = count * sizeof(float);
  ok(aclrtMemcpy(values.data(), bytes, data, bytes, ACL_MEMCPY_DEVICE_TO_HOST));
  return values;
}

std::string download_text(const void* data, std::size_t bytes) {
  std::string text(bytes, '?');
  ok(aclrtMemcpy(text.data(), bytes, data, bytes, ACL_MEMCPY_DEVICE_TO_HOST));
  return text;
}

}  // namespace samedice::test
