// Vector types, and loads and stores that convert between the storage types and f32.
//
// Files in this folder are compiled once for each instruction set, with that set's flags. Their
// functions must be forced inline or have internal linkage, and they must call no inline function
// that the compiler might emit, or the linker could hand that copy to a CPU that cannot run it.
// The test `simd_symbols` checks this.
#pragma once

#include <hwy/highway.h>

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "math/inline.h"
#include "samedice/dtype.h"
#include "samedice/info.h"

// Follows a lambda's parameters.
#define SAMEDICE_INLINE_LAMBDA __attribute__((always_inline))

namespace samedice::cpu::simd {

namespace hn = hwy::HWY_NAMESPACE;

constexpr Isa isa = Isa::SAMEDICE_SIMD_ISA;

using DF = hn::ScalableTag<float>;
using D16 = hn::ScalableTag<std::uint16_t>;
using D32 = hn::ScalableTag<std::uint32_t>;
using D64 = hn::ScalableTag<std::uint64_t>;
using VF = hn::Vec<DF>;
using V16 = hn::Vec<D16>;
using V32 = hn::Vec<D32>;
using V64 = hn::Vec<D64>;
constexpr DF df;
constexpr D16 d16;
constexpr D32 d32;
constexpr D64 d64;

constexpr std::int64_t lanes = hn::MaxLanes(df);
constexpr std::int64_t vector_bytes = 4 * lanes;
static_assert(lanes == (isa == Isa::avx512 ? 16
                        : isa == Isa::avx2 ? 8
                                           : 4),
              "the compiler's flags did not select this instruction set");

SAMEDICE_INLINE VF splat(float x) { return hn::Set(df, x); }
SAMEDICE_INLINE constexpr std::int64_t lesser(std::int64_t a, std::int64_t b) {
  return a < b ? a : b;
}
SAMEDICE_INLINE hn::Mask<DF> is_number(VF v) { return hn::Eq(v, v); }

SAMEDICE_INLINE bool aligned(const void* address, std::int64_t bytes) {
  return reinterpret_cast<std::uintptr_t>(address) % bytes == 0;
}

// `distance` bytes on may be outside the tensor: a prefetch never faults.
SAMEDICE_INLINE void prefetch(const void* address, std::int64_t distance) {
  const std::uintptr_t ahead = reinterpret_cast<std::uintptr_t>(address) + distance;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(ahead));
}

// Hides a constant's value. GCC would rebuild it from a scalar at each use, in a vector slot.
// AVX2 has no register to spare for that.
template <class V>
SAMEDICE_INLINE V opaque(V v) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  asm("" : "+v"(v.raw));
#endif
  return v;
}

// ---- Raw bytes

enum class Store {
  cached,
  streamed,         // non-temporal, at a vector boundary
  streamed_pieces,  // non-temporal, at a 16-byte boundary, which is all that malloc gives
};

SAMEDICE_INLINE Store store_kind(const void* out, bool stream) {
  if (!stream || !aligned(out, 16)) return Store::cached;
  return aligned(out, vector_bytes) ? Store::streamed : Store::streamed_pieces;
}

template <class D>
SAMEDICE_INLINE void stream_pieces(D d, hn::Vec<D> v, std::uint32_t* out) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    hn::Stream(v, d, out);
  } else {
    const hn::Half<D> half;
    stream_pieces(half, hn::LowerHalf(half, v), out);
    stream_pieces(half, hn::UpperHalf(half, v), out + hn::MaxLanes(half));
  }
}

SAMEDICE_INLINE void store_bytes(V32 v, void* out, Store kind) {
  auto* words = static_cast<std::uint32_t*>(out);
  if (kind == Store::cached) {
    hn::StoreU(hn::BitCast(hn::Repartition<std::uint8_t, D32>(), v),
               hn::Repartition<std::uint8_t, D32>(), static_cast<std::uint8_t*>(out));
  } else if (kind == Store::streamed) {
    hn::Stream(v, d32, words);
  } else {
    stream_pieces(d32, v, words);
  }
}

// The first `count` lanes; the others are 0. No byte beyond them is touched.
template <class D>
SAMEDICE_INLINE hn::Vec<D> load_some(D d, const void* from, std::int64_t count) {
  using T = hn::TFromD<D>;
  if constexpr (isa == Isa::avx512 || (isa == Isa::avx2 && sizeof(T) == 4)) {
    return hn::MaskedLoad(hn::FirstN(d, count), d, static_cast<const T*>(from));
  } else {
    T buffer[hn::MaxLanes(D())] = {};
    std::memcpy(buffer, from, count * sizeof(T));
    return hn::LoadU(d, buffer);
  }
}

template <class D>
SAMEDICE_INLINE void store_some(D d, hn::Vec<D> v, void* to, std::int64_t count) {
  using T = hn::TFromD<D>;
  if constexpr (isa == Isa::avx512 || (isa == Isa::avx2 && sizeof(T) == 4)) {
    hn::BlendedStore(v, hn::FirstN(d, count), d, static_cast<T*>(to));
  } else {
    T buffer[hn::MaxLanes(D())];
    hn::StoreU(v, d, buffer);
    std::memcpy(to, buffer, count * sizeof(T));
  }
}

// ---- Conversions

using DHalf = hn::Half<D16>;  // as many 16-bit lanes as there are floats
using VHalf = hn::Vec<DHalf>;
constexpr DHalf d_half;

template <class T>
SAMEDICE_INLINE VF widen(VHalf bits) {
  if constexpr (std::is_same_v<T, Float16>) {
    return hn::PromoteTo(df, hn::BitCast(hn::Rebind<hwy::float16_t, DF>(), bits));
  } else {
    return hn::BitCast(df, hn::ShiftLeft<16>(hn::PromoteTo(d32, bits)));
  }
}

// math::to_bf16 in each lane's upper half; Highway's own conversion truncates. A NaN whose lower
// half is 0, as those made from bf16 numbers alone are, survives the rounding without help.
template <bool any_nan>
SAMEDICE_INLINE V32 round_to_bf16(VF v) {
  const V32 u = hn::BitCast(d32, v);
  const V32 rounded = u + hn::Set(d32, 0x7FFF) + (hn::ShiftRight<16>(u) & hn::Set(d32, 1));
  if constexpr (!any_nan) return rounded;
  return hn::IfThenElse(hn::RebindMask(d32, is_number(v)), rounded, u | hn::Set(d32, 0x400000));
}

// The same for numbers whose halves lie in two vectors. The constants are 1 and 0x7FFE: the
// average's top bit is set when the lower half, plus 1 if the upper is odd, passes 0x8000.
SAMEDICE_INLINE V16 round_halves(V16 upper, V16 lower, V16 one, V16 below_half) {
  return upper + hn::ShiftRight<15>(hn::AverageRound(hn::OrAnd(lower, upper, one), below_half));
}

// The 16-bit forms of a's lanes, then of b's.
template <class T, bool any_nan = true>
SAMEDICE_INLINE V16 narrow(VF a, VF b) {
  if constexpr (std::is_same_v<T, Float16>) {
    const hn::Rebind<hwy::float16_t, DF> half;
    return hn::Combine(d16, hn::BitCast(d_half, hn::DemoteTo(half, b)),
                       hn::BitCast(d_half, hn::DemoteTo(half, a)));
  } else {
    return hn::ConcatOdd(d16, hn::BitCast(d16, round_to_bf16<any_nan>(b)),
                         hn::BitCast(d16, round_to_bf16<any_nan>(a)));
  }
}

// ---- Elements of any storage type, as f32

template <class T>
SAMEDICE_INLINE VF load(const T* from) {
  if constexpr (sizeof(T) == 4) {
    return hn::LoadU(df, from);
  } else {
    return widen<T>(hn::LoadU(d_half, reinterpret_cast<const std::uint16_t*>(from)));
  }
}

// These two take up to `count` elements: a whole vector if there are that many.
template <class T>
SAMEDICE_INLINE VF load(const T* from, std::int64_t count) {
  if (count >= lanes) return load(from);
  if constexpr (sizeof(T) == 4) {
    return load_some(df, from, count);
  } else {
    return widen<T>(load_some(d_half, from, count));
  }
}

template <class T>
SAMEDICE_INLINE void store(VF v, T* to, std::int64_t count = lanes) {
  if constexpr (sizeof(T) == 4) {
    if (count >= lanes) return hn::StoreU(v, df, to);
    store_some(df, v, to, count);
  } else {
    const VHalf bits = hn::LowerHalf(d_half, narrow<T>(v, v));
    if (count >= lanes) return hn::StoreU(bits, d_half, reinterpret_cast<std::uint16_t*>(to));
    store_some(d_half, bits, to, count);
  }
}

// Two vectors at a time, so that a 16-bit type fills a whole store.
template <bool any_nan = true, class T>
SAMEDICE_INLINE void store_two(VF a, VF b, T* to, Store kind) {
  if constexpr (sizeof(T) == 4) {
    store_bytes(hn::BitCast(d32, a), to, kind);
    store_bytes(hn::BitCast(d32, b), to + lanes, kind);
  } else {
    store_bytes(hn::BitCast(d32, narrow<T, any_nan>(a, b)), to, kind);
  }
}

}  // namespace samedice::cpu::simd
