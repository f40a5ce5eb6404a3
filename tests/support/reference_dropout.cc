#include "support/reference_dropout.h"

#include <algorithm>
#include <numeric>

#include "support/reference_philox.h"
#include "support/tensor.h"

namespace samedice::test {
namespace {

using Family = Profile::Family;

bool gpu_keeps(std::int64_t i, std::int64_t n, int width, DType dtype,
               const DropoutOptions& options) {
  const Profile& gpu = options.profile;
  const std::int64_t threads =
      256 * std::min<std::int64_t>((n + 255) / 256, gpu.sm_count() * (gpu.threads_per_sm() / 256));
  const auto block = [&](std::int64_t thread, std::int64_t step) {
    return reference_philox(options.seed, options.offset / 4 + step, thread);
  };
  if (options.bernoulli_noise && dtype == DType::f64) {
    const auto words = block(i % threads, i / threads / 2);
    const std::uint64_t a = words[i / threads % 2 * 2], b = words[i / threads % 2 * 2 + 1];
    return static_cast<double>(a ^ b << 21) * 0x1p-53 + 0x1p-54 < 1 - options.p;
  }
  std::uint32_t word = block(i % threads, i / threads / 4)[i / threads % 4];
  if (width == 2 || width == 4) word = block(i / width % threads, i / width / threads)[i % width];
  if (width == 2 && gpu.era() == Profile::Era::torch_2_16) {
    const std::int64_t turn = i / 2 / threads;
    word = block(i / 2 % threads, turn / 2)[2 * (turn % 2) + i % 2];
  }
  if (width == 8) word = block(i / 8 % threads, 2 * (i / 8 / threads) + i % 8 / 4)[i % 4];
  const double uniform = rounded(rounded(word, DType::f32) * 0x1p-32 + 0x1p-33, DType::f32);
  return uniform < rounded(1 - options.p, dtype == DType::f64 ? DType::f64 : DType::f32);
}

}  // namespace

std::uint32_t reference_portable_draw(std::uint64_t position, const DropoutOptions& options) {
  const auto half = [&](std::uint64_t use) {
    const auto words = reference_philox(options.seed, (use << 60) + position / 8, options.offset,
                                        options.profile.rounds());
    return words[position % 8 / 2] >> position % 2 * 16 & 0xFFFF;
  };
  return half(1) << 16 | half(2);
}

std::vector<bool> reference_keeps(const Layout& input, const DropoutOptions& options) {
  const Family family = options.profile.family();
  const Dims whole = options.shard ? options.shard->global_shape : input.shape;
  const std::int64_t n = element_count(whole);
  const std::int64_t count = input.size();
  std::vector<std::int64_t> position(count), address(count);
  for (std::int64_t i = 0; i < count; ++i) {
    const Dims index = index_of(i, input.shape);
    for (int axis = 0; axis < input.rank(); ++axis) {
      position[i] = position[i] * whole[axis] + index[axis] +
                    (options.shard ? options.shard->origin[axis] : 0);
      address[i] += index[axis] * input.strides[axis];
    }
  }

  int width = static_cast<int>(16 / size_of(input.dtype));
  if (options.profile.era() == Profile::Era::torch_1_5) width = 4;
  if (options.profile.era() == Profile::Era::torch_1_0 || options.bernoulli_noise) width = 1;
  while (n % width != 0) width /= 2;
  if (family == Family::cuda && !options.shard && count > 0) {
    std::vector<std::int64_t> sorted = address;
    std::sort(sorted.begin(), sorted.end());
    if (sorted.front() != 0 || sorted.back() != count - 1) width = 1;
    while (options.storage_offset % width != 0) width /= 2;
    for (std::int64_t i = 0; (width > 1 || options.bernoulli_noise) && i < count; ++i) {
      position[i] = std::lower_bound(sorted.begin(), sorted.end(), address[i]) - sorted.begin();
    }
  }

  std::vector<bool> keeps(count, options.p < 1);
  const bool draws_at_zero = family == Family::cuda && !options.bernoulli_noise;
  if (options.p == 1 || (options.p == 0 && !draws_at_zero)) return keeps;
  for (std::int64_t i = 0; i < count; ++i) {
    keeps[i] = family == Family::portable ? reference_portable_draw(position[i], options) >=
                                                static_cast<std::uint64_t>(options.p * 0x1p32)
                                          : gpu_keeps(position[i], n, width, input.dtype, options);
  }
  return keeps;
}

std::vector<std::uint8_t> packed(const std::vector<bool>& keeps) {
  std::vector<std::uint8_t> mask((keeps.size() + 127) / 128 * 16);
  for (std::size_t i = 0; i < keeps.size(); ++i) mask[i / 8] |= (keeps[i] ? 1 : 0) << i % 8;
  return mask;
}

std::vector<double> reference_apply(const std::vector<double>& values,
                                    const std::vector<bool>& keeps, DType from, DType to,
                                    const DropoutOptions& options, bool backward) {
  const Family family = options.profile.family();
  const DType held = from == DType::f64 ? DType::f64 : DType::f32;
  const DType real = to == DType::f64 ? DType::f64 : held;
  double scale = 1 / (1 - options.p);
  if (options.bernoulli_noise) {
    const DType divisor = options.profile.era() == Profile::Era::torch_2_16 ? DType::f64 : held;
    scale = rounded(rounded(1 / rounded(1 - options.p, divisor), held), from);
  } else if (family == Family::ascend || (family == Family::cuda && !backward)) {
    scale = 1 / rounded(1 - options.p, held);
  }
  scale = rounded(scale, real);
  const bool multiplies =
      family == Family::cuda && (options.p < 1 || backward || options.bernoulli_noise);
  std::vector<double> out(values.size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (keeps[i] || multiplies)
      out[i] = rounded(rounded(values[i] * (keeps[i] ? scale : 0), real), to);
  }
  return out;
}

}  // namespace samedice::test
