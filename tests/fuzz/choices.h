// Turns a fuzzer's bytes into arguments. Most bytes, and the zeros that follow the last one, give
// valid arguments, so that random input gets past the checks.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <initializer_list>
#include <limits>
#include <span>
#include <string>
#include <vector>

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size);

namespace samedice::fuzz {

inline void require(bool holds, const char* promise) {
  if (holds) return;
  std::fprintf(stderr, "Broken promise: %s\n", promise);
  std::abort();
}

class Choices {
 public:
  Choices(const std::uint8_t* data, std::size_t size) : rest_(data, size) {}

  bool exhausted() const { return rest_.empty(); }

  std::uint64_t bytes(int count) {
    std::uint64_t value = 0;
    for (int k = 0; k < count && !rest_.empty(); ++k, rest_ = rest_.subspan(1)) {
      value |= std::uint64_t{rest_[0]} << 8 * k;
    }
    return value;
  }

  int below(std::int64_t limit) { return static_cast<int>(bytes(limit > 256 ? 3 : 1) % limit); }
  bool coin() { return below(2) == 1; }
  bool sometimes() { return below(8) == 7; }
  bool rarely() { return below(128) == 127; }

  template <class T>
  T among(std::initializer_list<T> values) {
    return values.begin()[below(std::ssize(values))];
  }

  // One of the last few; null when there is none.
  template <class T>
  T recent(const std::vector<T>& values) {
    if (values.empty() || rarely()) return T{};
    return values[values.size() - 1 - (sometimes() ? below(std::ssize(values)) : 0)];
  }

  // Near a power of two or its negative, where arithmetic overflows.
  std::int64_t wild() {
    const std::uint64_t power = std::uint64_t{1} << below(64);
    return static_cast<std::int64_t>((coin() ? 0 - power : power) + below(5) - 2);
  }

  template <class T>
  T mostly(T value) {
    return rarely() ? static_cast<T>(wild()) : value;
  }

  double real(std::initializer_list<double> usual) {
    using Limits = std::numeric_limits<double>;
    if (!rarely()) return among(usual);
    return among({Limits::quiet_NaN(), Limits::infinity(), -Limits::infinity(), Limits::max(),
                  Limits::lowest(), Limits::denorm_min(), -0.0, -1.0, 1e39, 1e-46, 1 + 0x1p-52});
  }

  double probability() { return real({0.5, 0.1, 0, 1, 1e-6, 0.999, 1 - 0x1p-53, 0x1p-33}); }

  std::string text() {
    std::string result(below(40), '\0');
    for (char& each : result) each = static_cast<char>(bytes(1));
    return result;
  }

  // `rank` sizes whose product is at most `most`.
  std::vector<std::int64_t> sizes(int rank, std::int64_t most) {
    std::vector<std::int64_t> result(rank);
    for (std::int64_t& size : result) {
      size = sometimes() ? 1 + below(most) : among({2, 1, 3, 4, 5, 7, 8, 16, 17, 33, 64, 65});
      if (size > most) size = 1;
      most /= size;
      if (rarely()) size = 0;
    }
    return result;
  }

  // Strides for those sizes: row-major, or permuted, padded and reversed. Zero only if `broadcast`.
  std::vector<std::int64_t> strides(std::span<const std::int64_t> sizes, bool broadcast) {
    std::vector<std::size_t> order;
    const bool permuted = below(4) == 3;
    for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
      order.insert(order.begin() + (permuted ? below(std::ssize(order) + 1) : 0), axis);
    }
    std::vector<std::int64_t> result(sizes.size());
    const bool odd = below(4) == 3;
    std::int64_t step = 1;
    for (const std::size_t axis : order) {
      if (odd && sometimes()) step += 1 + below(3);
      result[axis] = odd ? step * among({1, 1, -1, broadcast ? 0 : 1}) : step;
      step *= sizes[axis] > 0 ? sizes[axis] : 1;
    }
    return result;
  }

 private:
  std::span<const std::uint8_t> rest_;
};

// The elements that a view reaches, relative to its element 0.
struct Reach {
  std::int64_t lowest = 0;
  std::int64_t count = 1;

  Reach(std::span<const std::int64_t> sizes, std::span<const std::int64_t> strides) {
    for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
      const std::int64_t far = sizes[axis] > 0 ? (sizes[axis] - 1) * strides[axis] : 0;
      if (far < 0) lowest += far;
      count += std::abs(far);
    }
  }
};

}  // namespace samedice::fuzz
