// The part of the CUDA driver that the library uses, through cudaGetDriverEntryPointByVersion.
#pragma once

#include "cuda_runtime.h"

namespace samedice::simt::runtime {

enum CUresult { CUDA_SUCCESS, CUDA_ERROR_INVALID_CONTEXT };
using CUdevice = int;
using CUcontext = struct Context*;

CUresult cuDeviceGet(CUdevice* device, int index);
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device);
CUresult cuDevicePrimaryCtxRelease(CUdevice device);
CUresult cuCtxPushCurrent(CUcontext context);
CUresult cuCtxPopCurrent(CUcontext* context);

}  // namespace samedice::simt::runtime
