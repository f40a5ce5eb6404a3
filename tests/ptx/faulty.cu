// Breaks every rule of check.cmake, to show that it notices.
extern "C" __global__ void faulty_kernel(float* values, long long* quotient, long long divisor) {
  atomicAdd(values, __expf(values[1]));
  *quotient /= divisor;
  __threadfence();
}

extern "C" __global__ __launch_bounds__(1024, 1) void lone_kernel(double* values) {
  *values = log(*values);
#if __CUDA_ARCH__ >= 900
  __cluster_barrier_arrive();
#else
  __threadfence();
#endif
}
