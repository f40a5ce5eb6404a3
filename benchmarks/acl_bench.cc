// aclnn calls, with both phases and the synchronisation, beside native calls on the same memory.
#include <acl/acl.h>
#include <aclnnop/aclnn_cross_entropy_loss.h>
#include <aclnnop/aclnn_dropout_do_mask.h>
#include <aclnnop/aclnn_dropout_v3.h>

#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "harness.h"
#include "samedice/cross_entropy.h"
#include "samedice/dropout.h"

namespace samedice::bench {
namespace {

constexpr double p = 0.1;

void succeed(int status) {
  if (status != ACL_SUCCESS) require(false, aclGetRecentErrMsg());
}

aclrtStream stream() {
  static auto* const instance = [] {
    aclrtStream made = nullptr;
    succeed(aclrtSetDevice(0));
    succeed(aclrtCreateStream(&made));
    return made;
  }();
  return instance;
}

template <class First, class Second, class... Arguments>
void run(First first, Second second, Arguments... arguments) {
  std::uint64_t bytes = 0;
  aclOpExecutor* executor = nullptr;
  succeed(first(arguments..., &bytes, &executor));
  succeed(second(nullptr, bytes, executor, stream()));
  succeed(aclrtSynchronizeStream(stream()));
}

// Descriptors are made once, outside the timing, and last for the run.
aclTensor* describe(const ConstView& view, aclDataType type) {
  return aclCreateTensor(view.shape.begin(), view.rank(), type, view.strides.begin(), 0,
                         ACL_FORMAT_ND, view.shape.begin(), view.rank(),
                         const_cast<void*>(view.data));
}

View zeros_on_device(DType dtype, std::int64_t count) {
  stream();
  void* data = nullptr;
  const std::size_t bytes = count * size_of(dtype);
  succeed(aclrtMalloc(&data, bytes, ACL_MEM_MALLOC_HUGE_FIRST));
  succeed(aclrtMemset(data, bytes, 0, bytes));
  return {data, Layout(dtype, {count})};
}

struct Pair {
  Work layer;
  Work native;
  View out;
};

Pair dropout_pair(std::int64_t count, bool backward) {
  const ConstView in = input(DType::f32, {count});
  const View out = output(DType::f32, {count});
  const View bits = zeros_on_device(DType::u8, dropout_mask_bytes({count}));
  const std::span mask(static_cast<std::uint8_t*>(bits.data), bits.size());
  const DropoutOptions options{.p = p, .seed = 1, .profile = Profile::named("ascend-950")};
  dropout_mask(in, mask, options);
  aclTensor* x = describe(in, ACL_FLOAT);
  aclTensor* y = describe(out, ACL_FLOAT);
  aclTensor* m = describe(bits, ACL_UINT8);
  if (backward) {
    return {[=] { run(aclnnDropoutDoMaskGetWorkspaceSize, aclnnDropoutDoMask, x, m, p, y); },
            [=] { dropout_backward(in, mask, out, options); }, out};
  }
  return {[=] { run(aclnnDropoutV3GetWorkspaceSize, aclnnDropoutV3, x, nullptr, p, 1, 0, y, m); },
          [=] { dropout(in, out, mask, options); }, out};
}

Pair loss_pair(std::int64_t rows, std::int64_t classes) {
  const ConstView in = input(DType::f32, {rows, classes});
  const View out = output(DType::f32, {rows, classes});
  const View target = zeros_on_device(DType::i64, rows);
  const View loss = zeros_on_device(DType::f32, 1);
  aclTensor* x = describe(in, ACL_FLOAT);
  aclTensor* t = describe(target, ACL_INT64);
  aclTensor* l = describe(loss, ACL_FLOAT);
  aclTensor* y = describe(out, ACL_FLOAT);
  return {[=] {
            run(aclnnCrossEntropyLossGetWorkspaceSize, aclnnCrossEntropyLoss, x, t, nullptr,
                nullptr, -100, 0.0, 0.0, false, l, y, nullptr, nullptr);
          },
          [=] { cross_entropy(in, target, {.loss = loss, .log_probs = out}); }, out};
}

Work checked_layer(const Pair& pair, const std::string& name) {
  const std::size_t bytes = pair.out.size() * sizeof(float);
  const auto* first = static_cast<const char*>(pair.out.data);
  pair.native();
  const std::vector<char> want(first, first + bytes);
  std::memset(pair.out.data, 0xff, bytes);
  pair.layer();
  require(std::memcmp(first, want.data(), bytes) == 0, name);
  return pair.layer;
}

std::string add_pair(const std::string& operation, std::int64_t elements,
                     const std::function<Pair()>& make) {
  std::string name = "acl/" + operation + "/" + std::to_string(elements);
  const auto pair = [make, made = std::make_shared<Pair>()] {
    if (!made->layer) *made = make();
    return *made;
  };
  add(name, elements, [=] { return checked_layer(pair(), name); });
  if (elements < large) {
    show_nanoseconds(name);
  } else {
    add(name + "/native", elements, [=] { return pair().native; });
    show_time(name, name + "/native");
  }
  return name;
}

const bool registered = [] {
  constexpr std::int64_t rows = 1024, classes = 32000, count = rows * classes;
  const std::string copy = copy_of(DType::f32, count);
  show_time(add_pair("aclnnDropoutV3", count, [] { return dropout_pair(count, false); }), copy);
  add_pair("aclnnDropoutDoMask", large, [] { return dropout_pair(large, true); });
  show_time(add_pair("aclnnCrossEntropyLoss", count, [] { return loss_pair(rows, classes); }),
            copy);
  add_pair("aclnnDropoutV3", 8, [] { return dropout_pair(8, false); });
  add_pair("aclnnCrossEntropyLoss", 8, [] { return loss_pair(2, 4); });
  return true;
}();

}  // namespace
}  // namespace samedice::bench
