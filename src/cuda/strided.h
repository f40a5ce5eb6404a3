// Addressing tensors of any strides and types from a kernel.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "cuda/intrinsics.h"
#include "plan/axes.h"

namespace samedice::cuda {

// Divides numbers below 2^63 with a multiplication, since a GPU has no 64-bit divider.
class Divisor {
 public:
  Divisor() = default;
  explicit Divisor(std::int64_t value)
      : value_(value), shift_(static_cast<int>(std::bit_width<std::uint64_t>(value - 1))) {
    const auto wide = static_cast<unsigned __int128>(value);
    multiplier_ = static_cast<std::uint64_t>(
        (((static_cast<unsigned __int128>(1) << shift_) - wide) << 64) / wide + 1);
  }

  SAMEDICE_INLINE std::int64_t value() const { return value_; }
  SAMEDICE_INLINE std::int64_t quotient(std::int64_t dividend) const {
    const auto n = static_cast<std::uint64_t>(dividend);
    const auto high =
        static_cast<std::uint64_t>(static_cast<unsigned __int128>(n) * multiplier_ >> 64);
    return static_cast<std::int64_t>((high + n) >> shift_);
  }

 private:
  std::int64_t value_ = 1;
  std::uint64_t multiplier_ = 1;
  int shift_ = 0;
};

// plan::Axes for a kernel: where element `index` of a walk is in each of N tensors.
template <int N>
class Walk {
 public:
  struct Offsets {
    std::int64_t of[N];
  };

  Walk() = default;
  explicit Walk(const plan::Axes<N>& axes) : rank_(axes.rank) {
    for (int k = 0; k < rank_; ++k) {
      sizes_[k] = Divisor(std::max<std::int64_t>(axes.axis[k].size, 1));
      std::copy_n(axes.axis[k].strides.begin(), N, strides_[k]);
    }
  }

  SAMEDICE_DEVICE Offsets offsets(std::int64_t index) const {
    Offsets result{};
    SAMEDICE_UNROLL_BY(1)
    for (int k = rank_ - 1; k > 0; --k) {
      const std::int64_t outer = sizes_[k].quotient(index);
      add(result, k, index - outer * sizes_[k].value());
      index = outer;
    }
    add(result, 0, index);
    return result;
  }

 private:
  SAMEDICE_DEVICE void add(Offsets& offsets, int axis, std::int64_t steps) const {
    // With a loop of one trip here, nvcc unrolls the caller's in spite of its pragma.
    if constexpr (N == 1) {
      offsets.of[0] += steps * strides_[axis][0];
    } else {
      SAMEDICE_UNROLL
      for (int t = 0; t < N; ++t) offsets.of[t] += steps * strides_[axis][t];
    }
  }

  int rank_ = 1;
  Divisor sizes_[max_rank];
  std::int64_t strides_[max_rank][N]{};
};

inline Walk<1> walk_of(const Dims& shape, const Dims& strides) {
  return Walk(plan::Axes<1>(shape, {&strides}).joined<0>());
}

template <class Visit>
SAMEDICE_DEVICE auto visit_floating(DType dtype, const Visit& visit) {
  if (dtype == DType::bf16) return visit(BFloat16{});
  if (dtype == DType::f32) return visit(float{});
  return dtype == DType::f16 ? visit(Float16{}) : visit(double{});
}

// Element `offset` of a tensor whose floating type is known only at run time.
template <class Real, bool cached = false>
SAMEDICE_DEVICE Real load_as(const void* data, DType dtype, std::int64_t offset) {
  return visit_floating(dtype, [=]<class T>(T) {
    const T* from = static_cast<const T*>(data) + offset;
    return static_cast<Real>(widen(cached ? load_cached(from) : load(from)));
  });
}

template <class Real>
SAMEDICE_DEVICE void store_as(void* data, DType dtype, std::int64_t offset, Real value) {
  visit_floating(dtype,
                 [=]<class T>(T) { store(static_cast<T*>(data) + offset, narrow<T>(value)); });
}

// The same for an index target, which is i64, i32 or u8.
SAMEDICE_DEVICE std::int64_t load_index(const void* data, DType dtype, std::int64_t offset) {
  if (dtype == DType::i64) return load(static_cast<const std::int64_t*>(data) + offset);
  if (dtype == DType::i32) return load(static_cast<const std::int32_t*>(data) + offset);
  return load(static_cast<const std::uint8_t*>(data) + offset);
}

}  // namespace samedice::cuda
