// Breaks every rule of check.cmake, to show that it notices.
extern "C" __global__ void faulty_kernel(float* values, long long* quotient, long long divisor) {
  atomicAdd(values, __expf(values[1]));
  *quotient /= divisor;
}
