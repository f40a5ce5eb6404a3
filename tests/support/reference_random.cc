#include "support/reference_random.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "support/reference_philox.h"
#include "support/tensor.h"

namespace samedice::test {
namespace {

using Wide = unsigned __int128;

double single(double x) { return rounded(x, DType::f32); }
double curand_float(std::uint32_t word) { return single(single(word) * 0x1p-32 + 0x1p-33); }
double curand_double(std::uint64_t a, std::uint64_t b) {
  return static_cast<double>(a ^ b << 21) * 0x1p-53 + 0x1p-54;
}

double box_muller(double u, double turns, bool odd) {
  const double angle = 2 * std::numbers::pi * turns;
  return std::sqrt(-2 * std::log(u)) * (odd ? std::cos(angle) : std::sin(angle));
}

}  // namespace

std::vector<std::int64_t> reference_positions(const Layout& out, const RandomOptions& options) {
  const Dims whole = options.shard ? options.shard->global_shape : out.shape;
  std::vector<std::int64_t> position(out.size()), address(out.size());
  for (std::int64_t i = 0; i < out.size(); ++i) {
    const Dims index = index_of(i, out.shape);
    for (int axis = 0; axis < out.rank(); ++axis) {
      const std::int64_t origin = options.shard ? options.shard->origin[axis] : 0;
      position[i] = position[i] * whole[axis] + origin + index[axis];
      address[i] += index[axis] * std::abs(out.strides[axis]);
    }
  }
  if (options.shard || options.profile.family() != Profile::Family::cuda) return position;
  std::vector<std::int64_t> sorted = address;
  std::sort(sorted.begin(), sorted.end());
  for (std::int64_t i = 0; i < out.size(); ++i) {
    position[i] = std::lower_bound(sorted.begin(), sorted.end(), address[i]) - sorted.begin();
  }
  return position;
}

std::array<std::uint32_t, 4> ReferenceElement::portable_block(std::uint64_t use) const {
  return reference_philox(options.seed, (use << 60) + i / 4, options.offset,
                          options.profile.rounds());
}

std::int64_t ReferenceElement::threads() const {
  const Profile& gpu = options.profile;
  return 256 *
         std::min<std::int64_t>((n + 255) / 256, gpu.sm_count() * (gpu.threads_per_sm() / 256));
}

std::array<std::uint32_t, 4> ReferenceElement::gpu_block(int per_block) const {
  return reference_philox(options.seed, options.offset / 4 + i / threads() / per_block,
                          i % threads());
}

double ReferenceElement::gpu_unit() const {
  const std::int64_t turn = i / threads();
  if (dtype != DType::f64) return curand_float(gpu_block(4)[turn % 4]);
  return curand_double(gpu_block(2)[turn % 2 * 2], gpu_block(2)[turn % 2 * 2 + 1]);
}

double ReferenceElement::rand() const {
  if (!portable()) return uniform(0, 1);
  const std::uint64_t word = portable_block(0)[i % 4];
  if (dtype == DType::f64) {
    return static_cast<double>(word << 21 | portable_block(3)[i % 4] >> 11) * 0x1p-53;
  }
  const double unit = static_cast<double>(word >> 8) * 0x1p-24;
  const double step = std::max(std::ldexp(epsilon(dtype), std::ilogb(unit)), 0x1p-24);
  return std::floor(unit / step) * step;
}

double ReferenceElement::uniform(double low, double high) const {
  const auto to_type = [&](double x) {
    return dtype == DType::f64 ? x : rounded(single(x), dtype);
  };
  const double from = to_type(low), to = to_type(high), range = to_type(to - from);
  const auto f = [](double x) { return static_cast<float>(x); };
  const double value = dtype == DType::f64 ? std::fma(gpu_unit(), range, from)
                                           : to_type(std::fma(f(gpu_unit()), f(range), f(from)));
  return value == to ? from : value;
}

double ReferenceElement::exponential() const {
  if (portable()) return -std::log((portable_block(9)[i % 4] + 0.5) * 0x1p-32);
  if (dtype != DType::f64 && options.profile.era() == Profile::Era::torch_2_16) {
    const std::uint32_t word = gpu_block(4)[i / threads() % 4];
    return word < 0xFFFFFF ? -std::log1p(-double{curand_float(word)})
                           : -std::log(double{curand_float(~word)});
  }
  const double least = dtype == DType::f64 ? 0x1p-53 : 0x1p-24;
  return gpu_unit() >= 1 - least ? least : -std::log(gpu_unit());
}

std::vector<double> reference_randperm(std::int64_t n, const RandomOptions& options) {
  const Profile& profile = options.profile;
  const bool portable = profile.family() == Profile::Family::portable;
  const auto size = static_cast<double>(n);
  const auto bits =
      static_cast<int>(std::ceil(std::log2(size - (6 * size * size + 1) / (12 * std::log(0.9)))));
  const std::int64_t per_block = bits <= 32 && profile.era() == Profile::Era::torch_1_5 ? 4 : 2;
  const std::int64_t threads = std::min<std::int64_t>(
      (n + 255) / 256 * 256, std::int64_t{profile.sm_count()} * profile.threads_per_sm());
  std::vector<std::pair<std::uint64_t, double>> keyed;
  for (std::int64_t i = 0; i < n; ++i) {
    const auto word = [&](std::uint64_t use) -> std::uint64_t {
      return reference_philox(options.seed, (use << 60) + i / 4, options.offset,
                              profile.rounds())[i % 4];
    };
    if (portable) {
      keyed.emplace_back(word(11) << 32 | word(12), i);
      continue;
    }
    const std::int64_t turn = i / threads;
    const auto w =
        reference_philox(options.seed, options.offset / 4 + turn / per_block, i % threads);
    const std::uint64_t drawn =
        per_block == 4 ? w[turn % 4] : std::uint64_t{w[turn % 2 * 2]} << 32 | w[turn % 2 * 2 + 1];
    keyed.emplace_back(drawn % (bits <= 32 ? UINT32_MAX : UINT64_MAX) % (1ULL << bits), i);
  }
  std::sort(keyed.begin(), keyed.end());
  for (std::int64_t start = 0, end = 0; start < n && !portable; start = end) {
    while (end < n && keyed[end].first == keyed[start].first) ++end;
    const std::uint64_t later = options.offset + 4 * ((n - 1) / (per_block * threads) + 1);
    for (std::int64_t k = end - start - 1, t = 0; k > 0; --k, ++t) {
      const std::uint32_t word = reference_philox(options.seed, later / 4 + t / 4, start)[t % 4];
      std::swap(keyed[start + k], keyed[start + word % (k + 1)]);
    }
  }
  std::vector<double> order(n);
  for (std::int64_t i = 0; i < n; ++i) order[i] = keyed[i].second;
  return order;
}

double ReferenceElement::randn() const {
  if (portable()) {
    const auto words = portable_block(4);
    return box_muller((words[i & 2] + 0.5) * 0x1p-32, (words[(i & 2) + 1] + 0.5) * 0x1p-32, i & 1);
  }
  const std::int64_t turn = i / threads();
  const auto words = gpu_block(dtype == DType::f64 ? 2 : 4);
  if (dtype == DType::f64) {
    return box_muller(curand_double(words[0], words[1]), curand_double(words[2], words[3]),
                      turn & 1);
  }
  return box_muller(curand_float(words[turn & 2]), (words[(turn & 2) + 1] + 0.5) * 0x1p-32,
                    turn & 1);
}

std::int64_t ReferenceElement::randint(std::int64_t low, std::int64_t high) const {
  const std::uint64_t range = static_cast<std::uint64_t>(high) - low;
  std::uint64_t distance = 0;
  if (portable()) {
    // Long multiplication, from the least significant word.
    for (std::uint64_t use = range > std::uint64_t{1} << 32 ? 8 : 7; use >= 6; --use) {
      distance = (Wide{portable_block(use)[i % 4]} * range + distance) >> 32;
    }
  } else if (range < 1 << 28) {
    distance = gpu_block(4)[i / threads() % 4] % range;
  } else {
    const std::int64_t first = i / threads() % 2 * 2;
    distance = (std::uint64_t{gpu_block(2)[first]} << 32 | gpu_block(2)[first + 1]) % range;
  }
  return static_cast<std::int64_t>(low + distance);
}

bool ReferenceElement::bernoulli(double p) const {
  if (portable()) return portable_block(5)[i % 4] < std::floor(p * 0x1p32);
  return gpu_unit() < (dtype == DType::f64 ? p : single(p));
}

bool ReferenceElement::bernoulli_each(double p) const {
  if (portable()) return bernoulli(p);
  const std::uint32_t word = reference_philox(options.seed, options.offset / 4, i / 4)[i % 4];
  return curand_float(word) <= (dtype == DType::f64 ? p : single(p));
}

}  // namespace samedice::test
