// A MatrixMultiply on CBLAS. libsamedice links to no BLAS and samedice.h leaves this header out:
// a program that includes it links to one itself, for example with -lopenblas.
#pragma once

#include <cblas.h>

#include <algorithm>
#include <limits>
#include <string>

#include "samedice/error.h"
#include "samedice/linear_cross_entropy.h"

namespace samedice {

inline void cblas_multiply(const MatrixProduct& p) {
  if (p.cuda) {
    throw Error(Error::Kind::value,
                "cblas_multiply: the call's options have cuda; on a GPU use cublas_multiply");
  }
  const std::int64_t largest = std::max({p.m, p.n, p.k, p.lda, p.ldb, p.ldc});
  if (largest > std::numeric_limits<int>::max()) {
    throw Error(Error::Kind::value, "cblas_multiply: a size or stride is " +
                                        std::to_string(largest) + "; it must be below 2^31");
  }
  const auto call = [&]<class Real>(auto gemm, Real one) {
    gemm(CblasRowMajor, p.transpose_a ? CblasTrans : CblasNoTrans,
         p.transpose_b ? CblasTrans : CblasNoTrans, static_cast<int>(p.m), static_cast<int>(p.n),
         static_cast<int>(p.k), one, static_cast<const Real*>(p.a), static_cast<int>(p.lda),
         static_cast<const Real*>(p.b), static_cast<int>(p.ldb), p.accumulate ? one : Real{0},
         static_cast<Real*>(p.c), static_cast<int>(p.ldc));
  };
  if (p.dtype == DType::f64) return call(cblas_dgemm, 1.0);
  call(cblas_sgemm, 1.0f);
}

}  // namespace samedice
