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

// Element `offset` of a tensor whose floating type is known only at run time.
template <class Real, bool cached = false>
SAMEDICE_DEVICE Real load_as(const void* data, DType dtype, std::int64_t offset) {
  const auto as = [=](auto type) {
    const auto* from = static_cast<const decltype(type)*>(data) + offset;
    return static_cast<Real>(widen(cached ? load_cached(from) : load(from)));
  };
  if (dtype == DType::f32) return as(float{});
  if (dtype == DType::bf16) return as(BFloat16{});
  return dtype == DType::f16 ? as(Float16{}) : as(double{});
}

template <class Real>
SAMEDICE_DEVICE void store_as(void* data, DType dtype, std::int64_t offset, Real value) {
  const auto as = [=](auto type) {
    store(static_cast<decltype(type)*>(data) + offset, narrow<decltype(type)>(value));
  };
  if (dtype == DType::f32) return as(float{});
  if (dtype == DType::bf16) return as(BFloat16{});
  return dtype == DType::f16 ? as(Float16{}) : as(double{});
}

}  // namespace samedice::cuda
