#include "gpu.h"

#include <string>

#include "common/acl_device.h"
#include "status.h"

namespace samedice::acl {
namespace {

const Gpu* choose() {
  const std::string device(compat::acl_device());
  if (device == "cpu") return nullptr;
  if (device != "cuda") {
    throw Failure(ACL_ERROR_INVALID_PARAM,
                  "SAMEDICE_ACL_DEVICE is '" + device + "'; it must be cpu or cuda");
  }
  const CudaDevices found = cuda_devices();
  if (found.count == 0 || built_in_gpu() == nullptr) {
    throw Failure(ACL_ERROR_RT_FEATURE_NOT_SUPPORT,
                  "SAMEDICE_ACL_DEVICE is cuda, but " +
                      (found.count == 0 ? found.why_none : "this layer was built without nvcc"));
  }
  return built_in_gpu();
}

}  // namespace

const Gpu* gpu() {
  static const Gpu* const chosen = choose();
  return chosen;
}

}  // namespace samedice::acl
