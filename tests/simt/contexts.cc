// Each thread's current device, in the runtime's terms and in the driver's.
#include <cuda.h>

#include <iterator>
#include <map>
#include <string_view>

#include "simt/harness.h"

namespace samedice::simt {
namespace runtime {

struct Context {
  int device;
  std::atomic<bool> started = false;
};

namespace {

Context primary[] = {{0}, {1}};
// Not a vector, which would be gone when a static object's destructor asks for the device.
thread_local Context* stack[8];
thread_local int depth = 0;

}  // namespace

cudaError_t cudaGetDeviceCount(int* count) { return *count = settings().devices, cudaSuccess; }

cudaError_t cudaGetDevice(int* device) {
  return *device = depth == 0 ? 0 : stack[depth - 1]->device, cudaSuccess;
}

cudaError_t cudaInitDevice(int device, unsigned /*device_flags*/, unsigned /*flags*/) {
  if (device < 0 || device >= settings().devices) return cudaErrorInvalidDevice;
  primary[device].started = true;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (const cudaError_t error = cudaInitDevice(device, 0, 0)) return error;
  if (depth == 0) depth = 1;
  stack[depth - 1] = &primary[device];
  return cudaSuccess;
}

CUresult cuDeviceGet(CUdevice* device, int index) { return *device = index, CUDA_SUCCESS; }

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return *context = &primary[device], CUDA_SUCCESS;
}
CUresult cuDevicePrimaryCtxRelease(CUdevice /*device*/) { return CUDA_SUCCESS; }

CUresult cuCtxPushCurrent(CUcontext context) {
  if (!context->started || depth == std::ssize(stack)) return CUDA_ERROR_INVALID_CONTEXT;
  stack[depth++] = context;
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  if (depth == 0) return CUDA_ERROR_INVALID_CONTEXT;
  *context = stack[--depth];
  return CUDA_SUCCESS;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function,
                                             unsigned /*version*/, unsigned long long /*flags*/) {
  std::map<std::string_view, void*> functions{
      {"cuDeviceGet", reinterpret_cast<void*>(cuDeviceGet)},
      {"cuDevicePrimaryCtxRetain", reinterpret_cast<void*>(cuDevicePrimaryCtxRetain)},
      {"cuDevicePrimaryCtxRelease", reinterpret_cast<void*>(cuDevicePrimaryCtxRelease)},
      {"cuCtxPushCurrent", reinterpret_cast<void*>(cuCtxPushCurrent)},
      {"cuCtxPopCurrent", reinterpret_cast<void*>(cuCtxPopCurrent)}};
  return *function = functions[name], cudaSuccess;
}

}  // namespace runtime

std::atomic<bool>& has_context(int device) { return primary[device].started; }

}  // namespace samedice::simt
