// samedice's stand-in for the ACL runtime: status codes and element types.
// Compatible in source, not in binary: docs/vendor/acl.md says which numbers are inferred.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>  // programs written for ACL call printf without including it

#ifdef __cplusplus
#define SAMEDICE_ACL_API extern "C" __attribute__((visibility("default")))
// Any int is then a valid value of an enum, as it is in C, and can be refused with a message.
#define SAMEDICE_ACL_INT : int
#else
#define SAMEDICE_ACL_API __attribute__((visibility("default")))
#define SAMEDICE_ACL_INT
#endif

typedef int aclError;
typedef void* aclrtContext;
typedef void* aclrtStream;
typedef void* aclrtEvent;
typedef uint16_t aclFloat16;  // the bits of an IEEE 754 binary16 number

#define ACL_SUCCESS 0
#define ACL_ERROR_NONE 0
#define ACL_ERROR_INVALID_PARAM 100000
#define ACL_ERROR_UNINITIALIZE 100001
#define ACL_ERROR_REPEAT_INITIALIZE 100002
#define ACL_ERROR_RT_PARAM_INVALID 107000
#define ACL_ERROR_RT_INVALID_DEVICEID 107001
#define ACL_ERROR_RT_CONTEXT_NULL 107002
#define ACL_ERROR_RT_FEATURE_NOT_SUPPORT 207000
#define ACL_ERROR_RT_MEMORY_ALLOCATION 207001
#define ACL_ERROR_INTERNAL_ERROR 500000
#define ACL_ERROR_RT_STREAM_SYNC_TIMEOUT 507046

typedef enum aclDataType SAMEDICE_ACL_INT {
  ACL_DT_UNDEFINED = -1,
  ACL_FLOAT = 0,
  ACL_FLOAT16 = 1,
  ACL_INT8 = 2,
  ACL_INT32 = 3,
  ACL_UINT8 = 4,
  ACL_INT16 = 6,
  ACL_UINT16 = 7,
  ACL_UINT32 = 8,
  ACL_INT64 = 9,
  ACL_UINT64 = 10,
  ACL_DOUBLE = 11,
  ACL_BOOL = 12,
  ACL_COMPLEX64 = 16,
  ACL_COMPLEX128 = 17,
  ACL_BF16 = 27,
  // No operator here takes these, and their numbers are samedice's own.
  ACL_STRING = 1000,
  ACL_INT4 = 1001,
  ACL_UINT1 = 1002,
  ACL_COMPLEX32 = 1003
} aclDataType;

typedef enum aclFormat SAMEDICE_ACL_INT {
  ACL_FORMAT_UNDEFINED = -1,
  ACL_FORMAT_NCHW = 0,
  ACL_FORMAT_NHWC = 1,
  ACL_FORMAT_ND = 2,
  ACL_FORMAT_NC1HWC0 = 3,
  ACL_FORMAT_FRACTAL_Z = 4,
  ACL_FORMAT_NC1HWC0_C04 = 12,
  ACL_FORMAT_HWCN = 16,
  ACL_FORMAT_NDHWC = 27,
  ACL_FORMAT_FRACTAL_NZ = 29,
  ACL_FORMAT_NCDHW = 30,
  ACL_FORMAT_NDC1HWC0 = 32,
  ACL_FRACTAL_Z_3D = 33,
  ACL_FORMAT_NC = 35,
  ACL_FORMAT_NCL = 47
} aclFormat;

// Bytes per element; 0 for an unknown type, a string, or a type of less than a byte.
SAMEDICE_ACL_API size_t aclDataTypeSize(aclDataType dataType);

// The first rounds to nearest even.
SAMEDICE_ACL_API aclFloat16 aclFloatToFloat16(float value);
SAMEDICE_ACL_API float aclFloat16ToFloat(aclFloat16 value);

// Why this thread's latest failed call failed; empty before the first. The text stays until the
// thread's next failure.
SAMEDICE_ACL_API const char* aclGetRecentErrMsg(void);

SAMEDICE_ACL_API const char* aclrtGetSocName(void);
