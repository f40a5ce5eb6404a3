/* The layer from C. It fails unless half of 64 ones are dropped, give or take, and the rest
 * doubled. */
#include <cudnn.h>

int main(void) {
  cudnnHandle_t handle;
  cudnnTensorDescriptor_t tensor;
  cudnnDropoutDescriptor_t dropout;
  size_t bytes;
  void* states;
  void* data;
  float values[64];
  int kept = 0;
  for (int i = 0; i < 64; ++i) values[i] = 1;
  if (cudnnCreate(&handle) || cudnnCreateTensorDescriptor(&tensor) ||
      cudnnCreateDropoutDescriptor(&dropout) || cudnnDropoutGetStatesSize(handle, &bytes) ||
      cudaMalloc(&states, bytes) || cudaMalloc(&data, sizeof values) ||
      cudaMemcpy(data, values, sizeof values, cudaMemcpyHostToDevice) ||
      cudnnSetTensor4dDescriptor(tensor, CUDNN_TENSOR_NHWC, CUDNN_DATA_FLOAT, 1, 4, 4, 4) ||
      cudnnSetDropoutDescriptor(dropout, handle, 0.5F, states, bytes, 1) ||
      cudnnDropoutForward(handle, dropout, tensor, data, tensor, data, NULL, 0) ||
      cudaMemcpy(values, data, sizeof values, cudaMemcpyDeviceToHost)) {
    return 1;
  }
  for (int i = 0; i < 64; ++i) {
    if (values[i] != 0 && values[i] != 2) return 1;
    kept += values[i] == 2;
  }
  return kept < 20 || kept > 44;
}
