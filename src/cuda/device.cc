#include "cuda/device.h"

#include <cuda.h>

#include <string>

#include "cuda/queue.h"

namespace samedice::cuda {
namespace {

std::string explain(cudaError_t status) {
  cudaGetLastError();  // or a later call would report it again
  if (status != cudaErrorInsufficientDriver) return cudaGetErrorString(status);
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0) return "this machine has no NVIDIA driver";
  return "the NVIDIA driver serves CUDA " + std::to_string(driver / 1000) +
         ", and samedice was built with CUDA " + std::to_string(CUDART_VERSION / 1000);
}

// Linking to the driver would keep the library from loading where there is none.
template <class Function>
void find_in_driver(const char* name, Function*& function) {
  void* found = nullptr;
#if CUDART_VERSION >= 12050
  const cudaError_t status = cudaGetDriverEntryPointByVersion(name, &found, 12000, 0);
#else
  const cudaError_t status = cudaGetDriverEntryPoint(name, &found, 0);
#endif
  require(status == cudaSuccess && found == nullptr ? cudaErrorInsufficientDriver : status,
          "looking for the driver's functions");
  function = reinterpret_cast<Function*>(found);
}

// The thread's stack of contexts. Going back with cudaSetDevice instead would start a context on
// GPU 0 if the thread had none, and would lose one that the program made itself.
class Contexts {
 public:
  Contexts() {
    find_in_driver("cuDeviceGet", device_at_);
    find_in_driver("cuDevicePrimaryCtxRetain", retain_);
    find_in_driver("cuDevicePrimaryCtxRelease", release_);
    find_in_driver("cuCtxPushCurrent", push_);
    find_in_driver("cuCtxPopCurrent", pop_);
  }

  void push(int index) const {
    // From here on the runtime holds the context too, so the release below does not end it.
    require(cudaInitDevice(index, 0, 0), "starting the device");
    CUdevice device = 0;
    CUcontext context = nullptr;
    CUresult status = device_at_(&device, index);
    if (status == CUDA_SUCCESS) status = retain_(&context, device);
    if (status == CUDA_SUCCESS) {
      status = push_(context);
      release_(device);
    }
    require(status == CUDA_SUCCESS ? cudaSuccess : cudaErrorInvalidDevice, "choosing the device");
  }

  void pop() const {
    CUcontext context = nullptr;
    pop_(&context);
  }

 private:
  decltype(&cuDeviceGet) device_at_;
  decltype(&cuDevicePrimaryCtxRetain) retain_;
  decltype(&cuDevicePrimaryCtxRelease) release_;
  decltype(&cuCtxPushCurrent) push_;
  decltype(&cuCtxPopCurrent) pop_;
};

const Contexts& contexts() {
  static const Contexts found;
  return found;
}

}  // namespace

void require(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  throw Error(Error::Kind::device,
              std::string("samedice: CUDA failed while ") + doing + ": " + explain(status));
}

bool is_built() { return true; }

CudaDevices devices() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status != cudaSuccess) return {0, explain(status)};
  return {count, count == 0 ? "this machine has no NVIDIA GPU" : ""};
}

Device::Device(const Cuda& where) : stream_(where.stream) {
  require(cudaGetDevice(&index_), "finding the current device");
  if (where.device == -1 || where.device == index_) return;
  index_ = where.device;
  contexts().push(index_);
  switched_ = true;
}

Device::~Device() {
  if (switched_) contexts().pop();
}

std::string_view Device::out_of_reach(const void* address) const {
  cudaPointerAttributes memory{};
  require(cudaPointerGetAttributes(&memory, address), "asking about an address");
  if (memory.type == cudaMemoryTypeDevice) {
    // Only peer access gives another GPU's memory an address here.
    return memory.device == index_ || memory.devicePointer != nullptr ? "" : "another GPU's memory";
  }
  if (memory.type != cudaMemoryTypeUnregistered) return {};
  if (attribute(*this, cudaDevAttrPageableMemoryAccess) != 0) return {};
  // Memory that a graph allocates does not exist while the graph is captured.
  cudaStreamCaptureStatus capture{};
  require(cudaStreamIsCapturing(static_cast<cudaStream_t>(stream_), &capture),
          "asking about the stream");
  return capture != cudaStreamCaptureStatusNone ? "" : "host memory";
}

}  // namespace samedice::cuda
