#pragma once

#include <hwy/contrib/math/math-inl.h>

#include "cpu/simd/exp.h"

namespace samedice::cpu::simd {

// Of a row's sum of exponentials. Highway's takes neither 0 nor NaN; the sum is at least 1
// otherwise.
template <class V>
SAMEDICE_INLINE V log_of_sum(V sum) {
  const hn::DFromV<V> d;
  const V unusual = hn::IfThenElse(hn::Eq(sum, sum), hn::Set(d, -INFINITY), sum);
  return hn::IfThenElse(sum > hn::Zero(d), hn::Log(d, sum), unusual);
}

}  // namespace samedice::cpu::simd
