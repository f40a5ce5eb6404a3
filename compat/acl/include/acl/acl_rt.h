// samedice's stand-in for the ACL runtime: devices, contexts, streams, events and memory.
#pragma once

#include "acl/acl_base.h"

typedef enum aclrtMemcpyKind SAMEDICE_ACL_INT {
  ACL_MEMCPY_HOST_TO_HOST = 0,
  ACL_MEMCPY_HOST_TO_DEVICE = 1,
  ACL_MEMCPY_DEVICE_TO_HOST = 2,
  ACL_MEMCPY_DEVICE_TO_DEVICE = 3,
  ACL_MEMCPY_DEFAULT = 4
} aclrtMemcpyKind;

typedef enum aclrtMemMallocPolicy SAMEDICE_ACL_INT {
  ACL_MEM_MALLOC_HUGE_FIRST = 0,
  ACL_MEM_MALLOC_HUGE_ONLY = 1,
  ACL_MEM_MALLOC_NORMAL_ONLY = 2,
  ACL_MEM_TYPE_HIGH_BAND_WIDTH = 3
} aclrtMemMallocPolicy;

typedef enum aclrtRunMode SAMEDICE_ACL_INT { ACL_DEVICE = 0, ACL_HOST = 1 } aclrtRunMode;

typedef enum aclrtMemAttr SAMEDICE_ACL_INT { ACL_HBM_MEM = 1 } aclrtMemAttr;

typedef enum aclrtEventRecordedStatus SAMEDICE_ACL_INT {
  ACL_EVENT_RECORDED_STATUS_NOT_READY = 0,
  ACL_EVENT_RECORDED_STATUS_COMPLETE = 1
} aclrtEventRecordedStatus;

typedef enum aclrtStreamStatus SAMEDICE_ACL_INT {
  ACL_STREAM_STATUS_COMPLETE = 0,
  ACL_STREAM_STATUS_NOT_READY = 1,
  ACL_STREAM_STATUS_RESERVED = 0xFFFF
} aclrtStreamStatus;

// Hints, which change nothing here.
#define ACL_STREAM_FAST_LAUNCH 0x1U
#define ACL_STREAM_FAST_SYNC 0x2U
#define ACL_EVENT_SYNC 0x1U
#define ACL_EVENT_TIME_LINE 0x8U

// There is one device. Its default context lives until every Set has had its Reset.
SAMEDICE_ACL_API aclError aclrtSetDevice(int32_t deviceId);
SAMEDICE_ACL_API aclError aclrtResetDevice(int32_t deviceId);
SAMEDICE_ACL_API aclError aclrtGetDevice(int32_t* deviceId);
SAMEDICE_ACL_API aclError aclrtGetDeviceCount(uint32_t* count);
SAMEDICE_ACL_API aclError aclrtSynchronizeDevice(void);
// ACL_HOST: the program runs beside the device, and reaches its memory by copies.
SAMEDICE_ACL_API aclError aclrtGetRunMode(aclrtRunMode* runMode);

// A new context becomes the thread's current one. Its streams end with it.
SAMEDICE_ACL_API aclError aclrtCreateContext(aclrtContext* context, int32_t deviceId);
SAMEDICE_ACL_API aclError aclrtDestroyContext(aclrtContext context);
SAMEDICE_ACL_API aclError aclrtSetCurrentContext(aclrtContext context);
SAMEDICE_ACL_API aclError aclrtGetCurrentContext(aclrtContext* context);

// A null stream is the context's default one. Work that failed while it ran is reported once, by
// the next call that synchronises with it.
SAMEDICE_ACL_API aclError aclrtCreateStream(aclrtStream* stream);
SAMEDICE_ACL_API aclError aclrtCreateStreamWithConfig(aclrtStream* stream, uint32_t priority,
                                                      uint32_t flags);
SAMEDICE_ACL_API aclError aclrtDestroyStream(aclrtStream stream);
SAMEDICE_ACL_API aclError aclrtSynchronizeStream(aclrtStream stream);
// `timeout` is in milliseconds; -1 is no limit.
SAMEDICE_ACL_API aclError aclrtSynchronizeStreamWithTimeout(aclrtStream stream, int32_t timeout);
SAMEDICE_ACL_API aclError aclrtStreamQuery(aclrtStream stream, aclrtStreamStatus* status);
// Waits for the event's latest record as of this call; for nothing if there is none.
SAMEDICE_ACL_API aclError aclrtStreamWaitEvent(aclrtStream stream, aclrtEvent event);

SAMEDICE_ACL_API aclError aclrtCreateEvent(aclrtEvent* event);
SAMEDICE_ACL_API aclError aclrtCreateEventWithFlag(aclrtEvent* event, uint32_t flags);
SAMEDICE_ACL_API aclError aclrtDestroyEvent(aclrtEvent event);
SAMEDICE_ACL_API aclError aclrtRecordEvent(aclrtEvent event, aclrtStream stream);
SAMEDICE_ACL_API aclError aclrtResetEvent(aclrtEvent event, aclrtStream stream);
SAMEDICE_ACL_API aclError aclrtSynchronizeEvent(aclrtEvent event);
SAMEDICE_ACL_API aclError aclrtQueryEventStatus(aclrtEvent event, aclrtEventRecordedStatus* status);
SAMEDICE_ACL_API aclError aclrtEventElapsedTime(float* ms, aclrtEvent start, aclrtEvent end);

SAMEDICE_ACL_API aclError aclrtMalloc(void** pointer, size_t bytes, aclrtMemMallocPolicy policy);
SAMEDICE_ACL_API aclError aclrtMallocAlign32(void** pointer, size_t bytes,
                                             aclrtMemMallocPolicy policy);
SAMEDICE_ACL_API aclError aclrtMallocHost(void** pointer, size_t bytes);
SAMEDICE_ACL_API aclError aclrtGetMemInfo(aclrtMemAttr attribute, size_t* freeBytes,
                                          size_t* totalBytes);

// These four first wait for the work queued on every stream.
SAMEDICE_ACL_API aclError aclrtFree(void* pointer);
SAMEDICE_ACL_API aclError aclrtFreeHost(void* pointer);
SAMEDICE_ACL_API aclError aclrtMemcpy(void* dst, size_t capacity, const void* src, size_t bytes,
                                      aclrtMemcpyKind kind);
SAMEDICE_ACL_API aclError aclrtMemset(void* dst, size_t capacity, int32_t value, size_t bytes);

// A `src` that is neither device nor pinned memory has been read when the call returns.
SAMEDICE_ACL_API aclError aclrtMemcpyAsync(void* dst, size_t capacity, const void* src,
                                           size_t bytes, aclrtMemcpyKind kind, aclrtStream stream);
SAMEDICE_ACL_API aclError aclrtMemsetAsync(void* dst, size_t capacity, int32_t value, size_t bytes,
                                           aclrtStream stream);
