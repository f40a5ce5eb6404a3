#include "support/tensor.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <utility>

namespace samedice::test {
namespace {

constexpr std::uint8_t poison = 0xFF;

template <class T>
T read(const std::uint8_t* at) {
  T value;
  std::memcpy(&value, at, sizeof value);
  return value;
}

template <class T>
void write(std::uint8_t* at, T value) {
  std::memcpy(at, &value, sizeof value);
}

}  // namespace

std::int64_t pick(Rng& rng, std::int64_t low, std::int64_t high) {
  return low + static_cast<std::int64_t>(rng() % static_cast<std::uint64_t>(high - low + 1));
}

double pick_real(Rng& rng, double low, double high) {
  return low + (high - low) * static_cast<double>(rng() >> 11) * 0x1p-53;
}

double epsilon(DType dtype) {
  if (dtype == DType::f64) return 0x1p-52;
  if (dtype == DType::f32) return 0x1p-23;
  return dtype == DType::f16 ? 0x1p-10 : 0x1p-7;
}

double rounded(double value, DType dtype) {
  if (dtype == DType::f64 || !std::isfinite(value) || value == 0) return value;
  const int max_exponent = dtype == DType::f16 ? 15 : 127;
  const double step = std::ldexp(epsilon(dtype), std::max(std::ilogb(value), 1 - max_exponent));
  const double result = std::nearbyint(value / step) * step;
  return std::abs(result) < std::ldexp(2.0, max_exponent) ? result : std::copysign(INFINITY, value);
}

Dims any_round_shape(Rng& rng, std::int64_t most) {
  Dims shape;
  for (std::int64_t rank = pick(rng, 1, 4); rank > 0; --rank) {
    const std::int64_t size = pick_of(rng, {2, 3, 8, 16, 24, 32, 32, 40, 49, 64, 96, 1024, 1056});
    shape.push_back(size <= most ? size : 1);
    most /= shape[shape.size() - 1];
  }
  return shape;
}

Dims any_edge_shape(Rng& rng, std::int64_t most) {
  std::vector<std::int64_t> sizes(pick(rng, 1, coin(rng) ? 4 : max_rank));
  auto left = std::ssize(sizes);
  for (std::int64_t& size : sizes) {
    const std::int64_t room = std::max<std::int64_t>(most >> --left, 2);
    const std::int64_t unit = room >= 3 && pick(rng, 0, 3) == 0 ? 3 : 1;
    const std::int64_t tile = unit << pick(rng, 1, std::max(std::ilogb(room / unit), 1));
    size = pick(rng, 0, 3) == 0 ? pick(rng, 1, 5) : tile + pick_of(rng, {-1, 0, 1, 1});
    most /= size;
  }
  std::shuffle(sizes.begin(), sizes.end(), rng);
  return Dims(sizes);
}

Dims index_of(std::int64_t i, const Dims& shape) {
  Dims index = shape;
  for (int axis = shape.size() - 1; axis >= 0; i /= shape[axis--]) index[axis] = i % shape[axis];
  return index;
}

Tensor::Tensor(const Layout& layout, std::int64_t misalign) : layout_(layout), places_{0} {
  for (int axis = 0; axis < layout.rank(); ++axis) {
    std::vector<std::int64_t> next;
    next.reserve(places_.size() * layout.shape[axis]);
    for (const std::int64_t place : places_) {
      for (std::int64_t i = 0; i < layout.shape[axis]; ++i) {
        next.push_back(place + i * layout.strides[axis] * size_of(layout.dtype));
      }
    }
    places_ = std::move(next);
  }
  constexpr std::int64_t margin = 64;
  const auto [low, high] = std::minmax_element(places_.begin(), places_.end());
  first_ = margin + misalign * size_of(layout.dtype) - (places_.empty() ? 0 : *low);
  bytes_.assign(first_ + (places_.empty() ? 0 : *high) + size_of(layout.dtype) + margin, poison);
  for (std::int64_t& place : places_) place += first_;
}

Tensor Tensor::any_layout(DType dtype, const Dims& shape, Rng& rng) {
  std::vector<int> order(shape.size());
  std::iota(order.rbegin(), order.rend(), 0);
  if (coin(rng)) std::shuffle(order.begin(), order.end(), rng);
  const bool gaps = coin(rng);
  Dims strides = shape;
  std::int64_t inner = gaps && pick(rng, 0, 3) == 0 ? 2 : 1;
  for (const int axis : order) {
    strides[axis] = gaps && pick(rng, 0, 5) == 0 ? -inner : inner;
    inner = inner * std::max<std::int64_t>(shape[axis], 1) + (gaps ? pick(rng, 0, 2) : 0);
  }
  return Tensor({dtype, shape, strides}, coin(rng) ? pick(rng, 0, 15) : 0);
}

Tensor Tensor::any_input(DType dtype, const Dims& shape, Rng& rng) {
  Tensor whole = any_layout(dtype, shape, rng);
  if (pick(rng, 0, 2) > 0) return whole;
  Dims held = shape;
  for (int axis = 0; axis < shape.size(); ++axis) held[axis] = coin(rng) ? 1 : shape[axis];
  Dims strides = any_layout(dtype, held, rng).layout().strides;
  for (int axis = 0; axis < shape.size(); ++axis) strides[axis] *= held[axis] == 1 ? 0 : 1;
  return Tensor({dtype, shape, strides}, pick(rng, 0, 3));
}

Tensor Tensor::any_dense(DType dtype, const Dims& shape, Rng& rng) {
  std::vector<int> order(shape.size());
  std::iota(order.rbegin(), order.rend(), 0);
  if (coin(rng)) std::shuffle(order.begin(), order.end(), rng);
  Dims strides = shape;
  std::int64_t inner = 1;
  for (const int axis : order) strides[axis] = std::exchange(inner, inner * shape[axis]);
  return Tensor({dtype, shape, strides}, pick(rng, 0, 3) == 0 ? pick(rng, 1, 7) : 0);
}

Tensor Tensor::of(DType dtype, const Dims& shape, const std::vector<double>& values) {
  Tensor tensor(dtype, shape);
  tensor.fill([&](std::int64_t i) { return values.at(i); });
  return tensor;
}

double Tensor::at(std::int64_t i) const {
  const std::uint8_t* from = bytes_.data() + places_[i];
  switch (layout_.dtype) {
    case DType::f32:
      return read<float>(from);
    case DType::f16:
      return static_cast<float>(read<Float16>(from));
    case DType::bf16:
      return static_cast<float>(read<BFloat16>(from));
    case DType::f64:
      return read<double>(from);
    case DType::u8:
      return *from;
    case DType::i32:
      return read<std::int32_t>(from);
    case DType::u32:
      return read<std::uint32_t>(from);
    default:
      return static_cast<double>(read<std::int64_t>(from));
  }
}

void Tensor::set(std::int64_t i, double value) {
  std::uint8_t* to = bytes_.data() + places_[i];
  switch (layout_.dtype) {
    case DType::f32:
      return write(to, static_cast<float>(value));
    case DType::f16:
      return write(to, Float16::from(static_cast<float>(value)));
    case DType::bf16:
      return write(to, BFloat16::from(static_cast<float>(value)));
    case DType::f64:
      return write(to, value);
    case DType::u8:
      return write(to, static_cast<std::uint8_t>(value));
    case DType::i32:
      return write(to, static_cast<std::int32_t>(value));
    case DType::u32:
      return write(to, static_cast<std::uint32_t>(value));
    default:
      return write(to, static_cast<std::int64_t>(value));
  }
}

Tensor& Tensor::fill(const std::function<double(std::int64_t)>& value) {
  for (std::int64_t i = 0; i < size(); ++i) set(i, value(i));
  return *this;
}

std::vector<double> Tensor::values() const {
  std::vector<double> result(size());
  for (std::int64_t i = 0; i < size(); ++i) result[i] = at(i);
  return result;
}

bool Tensor::gaps_untouched() const {
  Tensor blanked = *this;
  for (const std::int64_t place : places_) {
    std::fill_n(blanked.bytes_.begin() + place, size_of(layout_.dtype), poison);
  }
  return blanked.untouched();
}

bool Tensor::untouched() const {
  return std::all_of(bytes_.begin(), bytes_.end(), [](std::uint8_t x) { return x == poison; });
}

}  // namespace samedice::test
