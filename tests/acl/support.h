#pragma once

#include <acl/acl.h>
#include <aclnnop/aclnn_cross_entropy_loss.h>
#include <aclnnop/aclnn_cross_entropy_loss_grad.h>
#include <aclnnop/aclnn_dropout_backward.h>
#include <aclnnop/aclnn_dropout_do_mask.h>
#include <aclnnop/aclnn_dropout_gen_mask.h>
#include <aclnnop/aclnn_dropout_v3.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "support/tensor.h"

namespace samedice::test {

using Sizes = std::vector<std::int64_t>;
using Values = std::vector<double>;

inline constexpr int null_pointer = ACLNN_ERR_PARAM_NULLPTR;
inline constexpr int invalid = ACLNN_ERR_PARAM_INVALID;
inline constexpr int bad_parameter = ACL_ERROR_INVALID_PARAM;

// These fail the test at the caller's line. They are functions because they are called hundreds of
// times, and as many assertion macros would triple the time to compile.
void ok(int status, const char* file = __builtin_FILE(), int line = __builtin_LINE());
void fails(int status, int expected, const char* mention, const char* file = __builtin_FILE(),
           int line = __builtin_LINE());

// Whether SAMEDICE_ACL_DEVICE is cuda.
bool on_gpu();

// Starts ACL with one stream, and afterwards releases all that a test got from it.
class Acl : public testing::Test {
 protected:
  void SetUp() override;
  void TearDown() override;

  // Device memory, filled with 0xff: NaN in every floating type.
  void* device(std::size_t bytes);
  void* device_copy(const std::vector<float>& values);
  // Over `data`; row-major if there are no strides. The storage is described by the shape.
  aclTensor* describe(void* data, aclDataType type, const Sizes& shape, const Sizes& strides = {},
                      std::int64_t offset = 0, aclFormat format = ACL_FORMAT_ND);
  // Over new device memory.
  aclTensor* fresh(aclDataType type, const Sizes& shape);
  // As frameworks do it: the storage's base and length, and an offset. On a GPU the storage is a
  // copy, which run() keeps in step with the tensor.
  aclTensor* describe(Tensor& tensor);
  // Where that storage is.
  void* storage_of(aclTensor* tensor) const { return mirrors_.at(tensor).device; }

  // Queues about a millisecond of work, so that what follows has to wait its turn.
  void keep_busy(aclrtStream on);

  // Both phases and the synchronisation. Returns the first status that is not success.
  template <class First, class Second, class... Arguments>
  int run(First first, Second second, Arguments... arguments) {
    std::uint64_t bytes = 0;
    aclOpExecutor* executor = nullptr;
    (mirror(arguments, ACL_MEMCPY_HOST_TO_DEVICE), ...);
    int status = first(arguments..., &bytes, &executor);
    if (status == ACL_SUCCESS) {
      ok(second(bytes > 0 ? device(bytes) : nullptr, bytes, executor, stream));
      status = aclrtSynchronizeStream(stream);
    }
    (mirror(arguments, ACL_MEMCPY_DEVICE_TO_HOST), ...);
    return status;
  }

  int dropout_v3(aclTensor* input, double p, std::int64_t seed, std::int64_t offset, aclTensor* out,
                 aclTensor* mask);

  aclrtStream stream = nullptr;

 private:
  struct Mirror {
    void *host, *device;
    std::size_t bytes;
  };

  void mirror(aclTensor* tensor, aclrtMemcpyKind direction);
  template <class Other>
  void mirror(Other /*argument*/, aclrtMemcpyKind /*direction*/) {}

  aclrtStream filler_ = nullptr;
  std::map<aclTensor*, Mirror> mirrors_;
  std::vector<void*> memory_;
  std::vector<aclTensor*> tensors_;
};

// Waits for all streams, as aclrtMemcpy does.
std::vector<float> download(const void* data, std::size_t count);
std::string download_text(const void* data, std::size_t bytes);

}  // namespace samedice::test
