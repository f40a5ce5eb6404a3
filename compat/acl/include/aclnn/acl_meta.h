// Descriptors and executors, which the aclnn operators take.
#pragma once

#include "acl/acl_base.h"

typedef int32_t aclnnStatus;

#define ACLNN_SUCCESS 0
#define ACLNN_ERR_PARAM_NULLPTR 161001
#define ACLNN_ERR_PARAM_INVALID 161002

typedef struct aclTensor aclTensor;
typedef struct aclScalar aclScalar;
typedef struct aclIntArray aclIntArray;
typedef struct aclFloatArray aclFloatArray;
typedef struct aclBoolArray aclBoolArray;
typedef struct aclTensorList aclTensorList;
typedef struct aclScalarList aclScalarList;
typedef struct aclOpExecutor aclOpExecutor;

// Each Create copies the arrays it is given, and returns null on failure.

// `strides` and `offset` count elements from `data`, the base of the storage. Null strides mean
// row-major. Null data can be replaced later with aclSetTensorAddr.
SAMEDICE_ACL_API aclTensor* aclCreateTensor(const int64_t* viewDims, uint64_t viewRank,
                                            aclDataType dataType, const int64_t* strides,
                                            int64_t offset, aclFormat format,
                                            const int64_t* storageDims, uint64_t storageRank,
                                            void* data);
SAMEDICE_ACL_API aclScalar* aclCreateScalar(void* value, aclDataType dataType);
SAMEDICE_ACL_API aclIntArray* aclCreateIntArray(const int64_t* values, uint64_t size);
SAMEDICE_ACL_API aclFloatArray* aclCreateFloatArray(const float* values, uint64_t size);
SAMEDICE_ACL_API aclBoolArray* aclCreateBoolArray(const bool* values, uint64_t size);
SAMEDICE_ACL_API aclTensorList* aclCreateTensorList(const aclTensor* const* values, uint64_t size);
SAMEDICE_ACL_API aclScalarList* aclCreateScalarList(const aclScalar* const* values, uint64_t size);

// What a tensor was created with. `*viewDims` is a new array, for the caller to delete[].
SAMEDICE_ACL_API aclnnStatus aclGetViewShape(const aclTensor* tensor, int64_t** viewDims,
                                             uint64_t* viewRank);
SAMEDICE_ACL_API aclnnStatus aclGetDataType(const aclTensor* tensor, aclDataType* dataType);
SAMEDICE_ACL_API aclnnStatus aclGetFormat(const aclTensor* tensor, aclFormat* format);

// Each Destroy accepts null, and leaves executors and queued work intact.
SAMEDICE_ACL_API aclnnStatus aclDestroyTensor(const aclTensor* tensor);
SAMEDICE_ACL_API aclnnStatus aclDestroyScalar(const aclScalar* scalar);
SAMEDICE_ACL_API aclnnStatus aclDestroyIntArray(const aclIntArray* array);
SAMEDICE_ACL_API aclnnStatus aclDestroyFloatArray(const aclFloatArray* array);
SAMEDICE_ACL_API aclnnStatus aclDestroyBoolArray(const aclBoolArray* array);
SAMEDICE_ACL_API aclnnStatus aclDestroyTensorList(const aclTensorList* list);
SAMEDICE_ACL_API aclnnStatus aclDestroyScalarList(const aclScalarList* list);

// A launch uses its executor up, unless that has been made repeatable.
SAMEDICE_ACL_API aclnnStatus aclSetAclOpExecutorRepeatable(aclOpExecutor* executor);
SAMEDICE_ACL_API aclnnStatus aclDestroyAclOpExecutor(aclOpExecutor* executor);

// Gives a tensor a new storage base for later launches. `index` counts the operator's tensor
// arguments (all, the inputs or the outputs), absent ones too. `tensor` is the descriptor that
// was passed there.
SAMEDICE_ACL_API aclnnStatus aclSetTensorAddr(aclOpExecutor* executor, size_t index,
                                              aclTensor* tensor, void* data);
SAMEDICE_ACL_API aclnnStatus aclSetInputTensorAddr(aclOpExecutor* executor, size_t index,
                                                   aclTensor* tensor, void* data);
SAMEDICE_ACL_API aclnnStatus aclSetOutputTensorAddr(aclOpExecutor* executor, size_t index,
                                                    aclTensor* tensor, void* data);
// Another spelling of aclSetTensorAddr.
SAMEDICE_ACL_API aclnnStatus AclSetTensorAddr(aclOpExecutor* executor, size_t index,
                                              aclTensor* tensor, void* data);
