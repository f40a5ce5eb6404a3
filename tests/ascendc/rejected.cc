// Compiled with ROUNDS and TYPE set to what PhiloxRandom must refuse.
#include "kernel_operator.h"

#ifndef ROUNDS
#define ROUNDS 7
#define TYPE float
#endif

void kernel(const AscendC::LocalTensor<TYPE>& local) {
#ifdef STRIDE_MODE
  AscendC::PhiloxRandom<ROUNDS>(local, {0, 0}, {0, 0, 0, 0}, AscendC::PhiloxRandomParams{8, 4, 4});
#else
  AscendC::PhiloxRandom<ROUNDS>(local, {0, 0}, {0, 0, 0, 0}, 32);
#endif
}
