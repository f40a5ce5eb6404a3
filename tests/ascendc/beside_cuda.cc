// kernel_operator.h and cuda_fp16.h in one file. The build says which comes first.
#include <cuda_fp16.h>
#include <kernel_operator.h>

extern "C" __global__ __aicore__ void halve(GM_ADDR values) {
  AscendC::GlobalTensor<half> global;
  global.SetGlobalBuffer(reinterpret_cast<__gm__ half*>(values), 1);
  global.SetValue(0, static_cast<float>(global(0)) / 2);
}
SAMEDICE_DEFINE_ACLRTLAUNCH(halve)

int main() {
  __half value = __float2half(3);
  const uint32_t status = ACLRT_LAUNCH_KERNEL(halve)(1, nullptr, &value);
  return status == 0 && __half2float(value) == 1.5F ? 0 : 1;
}
