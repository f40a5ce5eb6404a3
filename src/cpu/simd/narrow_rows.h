// Transposes rows of a few elements that follow each other without gaps, a vector of rows at a
// time. Each perfect shuffle moves one bit of the row's number from the top of an element's place
// to the bottom. With AVX-512, which makes any vector of two others in one instruction, that takes
// half the instructions of transposing in squares.
#pragma once

#include <utility>

#include "cpu/simd/reals.h"

#define SAMEDICE_UNROLL_NARROW _Pragma("GCC unroll 16")

namespace samedice::cpu::simd {

inline constexpr int most_narrow = isa == Isa::avx512 ? 16 : 0;

// Calls visit(std::integral_constant) for a row's length, which is from 2 to most_narrow.
template <int n = 2, class Visit>
SAMEDICE_INLINE void visit_narrow(std::int64_t length, Visit visit) {
  if constexpr (n <= most_narrow) {
    length == n ? visit(std::integral_constant<int, n>()) : visit_narrow<n + 1>(length, visit);
  }
}

// Zipping turns rows into vectors of which the k-th holds every row's element k.
enum class Shuffle { zip, unzip };

// Vector k after one shuffle of all n.
template <Shuffle kind, int k, class V, int n, std::size_t... lane>
SAMEDICE_INLINE V shuffled(const V (&v)[n], std::index_sequence<lane...> /*lanes*/) {
  using Raw = decltype(V::raw);
  constexpr int half = sizeof...(lane) / 2;
  if constexpr (kind == Shuffle::zip) {
    const Raw a = v[k / 2].raw, b = v[(k + n) / 2].raw;
    return V{
        Raw{(lane % 2 == 0 ? a[k % 2 * half + lane / 2] : b[(k + n) % 2 * half + lane / 2])...}};
  } else {
    const Raw a = v[2 * k % n].raw, b = v[(2 * k + 1) % n].raw;
    return V{Raw{
        (lane < half ? a[lane % half * 2 + 2 * k / n] : b[lane % half * 2 + (2 * k + 1) / n])...}};
  }
}

template <Shuffle kind, class V, int n, std::size_t... k>
SAMEDICE_INLINE void shuffle_once(V (&v)[n], std::index_sequence<k...> /*vectors*/) {
  const V next[] = {shuffled<kind, k>(v, std::make_index_sequence<lanes_of<hn::TFromV<V>>>())...};
  ((v[k] = next[k]), ...);
}

template <Shuffle kind, class V, int n>
SAMEDICE_INLINE void shuffle(V (&v)[n]) {
  SAMEDICE_UNROLL for (int bit = 1; bit < lanes_of<hn::TFromV<V>>; bit *= 2) {
    shuffle_once<kind>(v, std::make_index_sequence<n>());
  }
}

}  // namespace samedice::cpu::simd
