/* Tensor descriptors and dropout. */
#pragma once

#include "cudnn_graph.h"

typedef struct cudnnTensorStruct* cudnnTensorDescriptor_t;
typedef struct cudnnDropoutStruct* cudnnDropoutDescriptor_t;
typedef struct cudnnFilterStruct* cudnnFilterDescriptor_t;

#ifdef __cplusplus
extern "C" {
#endif

/* Dimensions are in N, C, H, W order whatever the format, and strides count elements. */
cudnnStatus_t cudnnCreateTensorDescriptor(cudnnTensorDescriptor_t* tensorDesc)
    SAMEDICE_CUDNN_SYMBOL(cudnnCreateTensorDescriptor);
cudnnStatus_t cudnnDestroyTensorDescriptor(cudnnTensorDescriptor_t tensorDesc)
    SAMEDICE_CUDNN_SYMBOL(cudnnDestroyTensorDescriptor);
cudnnStatus_t cudnnSetTensor4dDescriptor(cudnnTensorDescriptor_t tensorDesc,
                                         cudnnTensorFormat_t format, cudnnDataType_t dataType,
                                         int n, int c, int h, int w)
    SAMEDICE_CUDNN_SYMBOL(cudnnSetTensor4dDescriptor);
cudnnStatus_t cudnnSetTensor4dDescriptorEx(cudnnTensorDescriptor_t tensorDesc,
                                           cudnnDataType_t dataType, int n, int c, int h, int w,
                                           int nStride, int cStride, int hStride, int wStride)
    SAMEDICE_CUDNN_SYMBOL(cudnnSetTensor4dDescriptorEx);
cudnnStatus_t cudnnGetTensor4dDescriptor(cudnnTensorDescriptor_t tensorDesc,
                                         cudnnDataType_t* dataType, int* n, int* c, int* h, int* w,
                                         int* nStride, int* cStride, int* hStride, int* wStride)
    SAMEDICE_CUDNN_SYMBOL(cudnnGetTensor4dDescriptor);
cudnnStatus_t cudnnSetTensorNdDescriptor(cudnnTensorDescriptor_t tensorDesc,
                                         cudnnDataType_t dataType, int nbDims, const int dimA[],
                                         const int strideA[])
    SAMEDICE_CUDNN_SYMBOL(cudnnSetTensorNdDescriptor);
cudnnStatus_t cudnnSetTensorNdDescriptorEx(cudnnTensorDescriptor_t tensorDesc,
                                           cudnnTensorFormat_t format, cudnnDataType_t dataType,
                                           int nbDims, const int dimA[])
    SAMEDICE_CUDNN_SYMBOL(cudnnSetTensorNdDescriptorEx);
cudnnStatus_t cudnnGetTensorNdDescriptor(cudnnTensorDescriptor_t tensorDesc, int nbDimsRequested,
                                         cudnnDataType_t* dataType, int* nbDims, int dimA[],
                                         int strideA[])
    SAMEDICE_CUDNN_SYMBOL(cudnnGetTensorNdDescriptor);
cudnnStatus_t cudnnGetTensorSizeInBytes(cudnnTensorDescriptor_t tensorDesc, size_t* size)
    SAMEDICE_CUDNN_SYMBOL(cudnnGetTensorSizeInBytes);

cudnnStatus_t cudnnCreateDropoutDescriptor(cudnnDropoutDescriptor_t* dropoutDesc)
    SAMEDICE_CUDNN_SYMBOL(cudnnCreateDropoutDescriptor);
cudnnStatus_t cudnnDestroyDropoutDescriptor(cudnnDropoutDescriptor_t dropoutDesc)
    SAMEDICE_CUDNN_SYMBOL(cudnnDestroyDropoutDescriptor);
cudnnStatus_t cudnnDropoutGetStatesSize(cudnnHandle_t handle, size_t* sizeInBytes)
    SAMEDICE_CUDNN_SYMBOL(cudnnDropoutGetStatesSize);
cudnnStatus_t cudnnDropoutGetReserveSpaceSize(cudnnTensorDescriptor_t xdesc, size_t* sizeInBytes)
    SAMEDICE_CUDNN_SYMBOL(cudnnDropoutGetReserveSpaceSize);

/* Set seeds the states; Restore attaches them as they are, so their sequence goes on. With null
 * states, both change the probability and nothing else. */
cudnnStatus_t cudnnSetDropoutDescriptor(cudnnDropoutDescriptor_t dropoutDesc, cudnnHandle_t handle,
                                        float dropout, void* states, size_t stateSizeInBytes,
                                        unsigned long long seed)
    SAMEDICE_CUDNN_SYMBOL(cudnnSetDropoutDescriptor);
cudnnStatus_t cudnnRestoreDropoutDescriptor(cudnnDropoutDescriptor_t dropoutDesc,
                                            cudnnHandle_t handle, float dropout, void* states,
                                            size_t stateSizeInBytes, unsigned long long seed)
    SAMEDICE_CUDNN_SYMBOL(cudnnRestoreDropoutDescriptor);
cudnnStatus_t cudnnGetDropoutDescriptor(cudnnDropoutDescriptor_t dropoutDesc, cudnnHandle_t handle,
                                        float* dropout, void** states, unsigned long long* seed)
    SAMEDICE_CUDNN_SYMBOL(cudnnGetDropoutDescriptor);

/* Forward writes its mask to the reserve space, where Backward reads it. Unlike in cuDNN, the
 * reserve space may be (NULL, 0): Backward then uses the mask of the descriptor's latest Forward,
 * and fails where that could be the wrong one. */
cudnnStatus_t cudnnDropoutForward(cudnnHandle_t handle, cudnnDropoutDescriptor_t dropoutDesc,
                                  cudnnTensorDescriptor_t xdesc, const void* x,
                                  cudnnTensorDescriptor_t ydesc, void* y, void* reserveSpace,
                                  size_t reserveSpaceSizeInBytes)
    SAMEDICE_CUDNN_SYMBOL(cudnnDropoutForward);
cudnnStatus_t cudnnDropoutBackward(cudnnHandle_t handle, cudnnDropoutDescriptor_t dropoutDesc,
                                   cudnnTensorDescriptor_t dydesc, const void* dy,
                                   cudnnTensorDescriptor_t dxdesc, void* dx, void* reserveSpace,
                                   size_t reserveSpaceSizeInBytes)
    SAMEDICE_CUDNN_SYMBOL(cudnnDropoutBackward);

/* Wrappers of cuDNN mention filters in the headers that their dropout includes. Such code compiles,
 * unless the program comes to call it. */
#if __has_attribute(error)
#define SAMEDICE_CUDNN_ABSENT_API \
  __attribute__((error("samedice's cuDNN has dropout, and no filters")))
#else
#define SAMEDICE_CUDNN_ABSENT_API
#endif
SAMEDICE_CUDNN_ABSENT_API cudnnStatus_t
cudnnCreateFilterDescriptor(cudnnFilterDescriptor_t* filterDesc);
SAMEDICE_CUDNN_ABSENT_API cudnnStatus_t
cudnnDestroyFilterDescriptor(cudnnFilterDescriptor_t filterDesc);
SAMEDICE_CUDNN_ABSENT_API cudnnStatus_t
cudnnSetFilter4dDescriptor(cudnnFilterDescriptor_t filterDesc, cudnnDataType_t dataType,
                           cudnnTensorFormat_t format, int k, int c, int h, int w);
SAMEDICE_CUDNN_ABSENT_API cudnnStatus_t
cudnnSetFilterNdDescriptor(cudnnFilterDescriptor_t filterDesc, cudnnDataType_t dataType,
                           cudnnTensorFormat_t format, int nbDims, const int dimA[]);

#ifdef __cplusplus
}
#endif
