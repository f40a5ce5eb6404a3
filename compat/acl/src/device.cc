// Start-up, the one device, and its contexts.
#include <atomic>
#include <cstdint>
#include <mutex>
#include <string>

#include "acl/acl.h"
#include "aclnn/aclnn_base.h"
#include "common/immortal.h"
#include "context.h"
#include "device_memory.h"
#include "gpu.h"
#include "handles.h"
#include "status.h"
#include "stream.h"

namespace samedice::acl {
namespace {

struct Device {
  std::mutex mutex;
  std::int64_t users = 0;  // calls of aclrtSetDevice that have had no aclrtResetDevice
};

Device& the_device() { return compat::immortal<Device>(); }

std::atomic<bool> initialized;

void check_device_id(std::int32_t id) {
  if (id != 0) {
    throw Failure(ACL_ERROR_RT_INVALID_DEVICEID,
                  "deviceId is " + std::to_string(id) + "; the only device is 0");
  }
}

// A device that cannot be had is an error of the first call that concerns it.
void require_device() { gpu(); }

aclrtContext create_context() {
  require_device();
  const auto context = std::make_shared<Context>();
  context->handle = handles<Context>().add(context);
  context->default_stream = create_stream(context->handle);
  return context->handle;
}

void destroy_context(aclrtContext context) {
  remove_handle<Context>(context, "context", runtime_codes);
  if (this_thread().context == context) this_thread().context = nullptr;
  destroy_streams_of(context);
}

void make_current(aclrtContext context, bool is_default) {
  this_thread().context = context;
  this_thread().context_is_default = is_default;
}

}  // namespace
}  // namespace samedice::acl

using namespace samedice::acl;

aclError aclInit(const char* /*configPath*/) {
  return guarded(__func__, [] {
    require_device();
    if (initialized.exchange(true)) {
      throw Failure(ACL_ERROR_REPEAT_INITIALIZE, "ACL is already initialised");
    }
  });
}

aclError aclFinalize() {
  return guarded(__func__, [] {
    wait_for_all_streams();
    if (!initialized.exchange(false)) {
      throw Failure(ACL_ERROR_UNINITIALIZE, "ACL is not initialised; call aclInit first");
    }
    if (gpu() != nullptr) allocations().forget_freed();
  });
}

aclnnStatus aclnnInit(const char* /*configPath*/) { return ACLNN_SUCCESS; }

aclnnStatus aclnnFinalize() { return ACLNN_SUCCESS; }

// Clients choose their operators by this name, and aclnnDropoutV3 exists on this chip only.
const char* aclrtGetSocName() { return "Ascend950"; }

aclError aclrtGetDeviceCount(uint32_t* count) {
  return guarded(__func__, [&] {
    require_pointer(count, "count", runtime_codes);
    require_device();
    *count = 1;
  });
}

aclError aclrtGetRunMode(aclrtRunMode* runMode) {
  return guarded(__func__, [&] {
    require_pointer(runMode, "runMode", runtime_codes);
    *runMode = ACL_HOST;
  });
}

aclError aclrtSetDevice(int32_t deviceId) {
  return guarded(__func__, [&] {
    check_device_id(deviceId);
    Device& device = the_device();
    const std::lock_guard lock(device.mutex);
    if (device.users == 0) default_context() = create_context();
    ++device.users;
    ++this_thread().users;
    make_current(default_context(), true);
  });
}

aclError aclrtResetDevice(int32_t deviceId) {
  return guarded(__func__, [&] {
    check_device_id(deviceId);
    wait_for_all_streams();
    if (this_thread().users > 0) --this_thread().users;
    if (this_thread().users == 0 && this_thread().context_is_default)
      this_thread().context = nullptr;
    Device& device = the_device();
    const std::lock_guard lock(device.mutex);
    if (device.users > 0 && --device.users == 0) {
      destroy_context(default_context().exchange(nullptr));
    }
  });
}

aclError aclrtGetDevice(int32_t* deviceId) {
  return guarded(__func__, [&] {
    require_pointer(deviceId, "deviceId", runtime_codes);
    current_context();
    *deviceId = 0;
  });
}

aclError aclrtCreateContext(aclrtContext* context, int32_t deviceId) {
  return guarded(__func__, [&] {
    require_pointer(context, "context", runtime_codes);
    check_device_id(deviceId);
    *context = create_context();
    make_current(*context, false);
  });
}

aclError aclrtDestroyContext(aclrtContext context) {
  return guarded(__func__, [&] {
    if (context != nullptr && context == default_context()) {
      throw Failure(ACL_ERROR_INVALID_PARAM,
                    "context is the device's default one, which aclrtResetDevice destroys");
    }
    destroy_context(context);
  });
}

aclError aclrtSetCurrentContext(aclrtContext context) {
  return guarded(__func__, [&] {
    find_handle<Context>(context, "context", runtime_codes);
    make_current(context, context == default_context());
  });
}

aclError aclrtGetCurrentContext(aclrtContext* context) {
  return guarded(__func__, [&] {
    require_pointer(context, "context", runtime_codes);
    *context = current_context().handle;
  });
}
