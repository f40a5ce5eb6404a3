// A wrapper of cuDNN 8 that mentions filters. With USE_A_FILTER it calls them, and must not
// compile.
#include <cudnn_ops_infer.h>
#include <cudnn_ops_train.h>

struct Filter {
  Filter(int rank, const int* sizes) {
    cudnnCreateFilterDescriptor(&descriptor);
    cudnnSetFilter4dDescriptor(descriptor, CUDNN_DATA_FLOAT, CUDNN_TENSOR_NCHW, 1, 1, 1, 1);
    cudnnSetFilterNdDescriptor(descriptor, CUDNN_DATA_FLOAT, CUDNN_TENSOR_NCHW, rank, sizes);
  }
  ~Filter() { cudnnDestroyFilterDescriptor(descriptor); }

  cudnnFilterDescriptor_t descriptor = nullptr;
};

int main() {
#ifdef USE_A_FILTER
  const Filter filter(0, nullptr);
#endif
  cudnnDropoutDescriptor_t dropout = nullptr;
  return cudnnCreateDropoutDescriptor(&dropout) || cudnnDestroyDropoutDescriptor(dropout);
}
