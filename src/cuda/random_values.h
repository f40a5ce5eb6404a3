// From Philox blocks to the values of each distribution. portable() takes a block from each use and
// gives four values; grid() takes one block, and gives only the first two if each needs two words.
#pragma once

#include <cstdint>

#include "cuda/fill.h"
#include "math/normal.h"
#include "math/randperm.h"
#include "plan/random.h"

namespace samedice::cuda {

// Calls visit(T{}) with the storage type of any dtype. Signed and unsigned words are stored alike.
template <class Visit>
SAMEDICE_DEVICE void visit_any(DType dtype, const Visit& visit) {
  if (dtype == DType::i64) return visit(std::int64_t{});
  if (dtype == DType::i32 || dtype == DType::u32) return visit(std::uint32_t{});
  return dtype == DType::u8 ? visit(std::uint8_t{}) : visit_floating(dtype, visit);
}

SAMEDICE_DEVICE double grid_unit_f64(const math::Block& block, int i) {
  return math::grid_uniform_f64(block.w[i % 2 * 2], block.w[i % 2 * 2 + 1]);
}

template <class T>
struct Uniform {
  using Real = plan::RealFor<T>;

  template <class BlockOf>
  SAMEDICE_DEVICE static Four<T> portable(const plan::Distribution& d, const BlockOf& block_of) {
    const math::Block words = block_of(0);
    const math::Block lower = math::is_single<Real> ? words : block_of(1);
    return four([&](int i) {
      const Real unit = math::is_single<Real> ? math::portable_unit(words.w[i])
                                              : math::portable_unit_f64(words.w[i], lower.w[i]);
      return math::portable_uniform<T>(unit, d.interval.as<Real>());
    });
  }

  SAMEDICE_DEVICE static Four<T> grid(const plan::Distribution& d, const math::Block& block) {
    return four([&](int i) {
      const Real unit =
          math::is_single<Real> ? math::grid_uniform(block.w[i]) : grid_unit_f64(block, i);
      return math::grid_uniform_between<T>(unit, d.interval.as<Real>());
    });
  }
};

template <class T>
struct Normal {
  using Real = plan::RealFor<T>;
  using Pair = math::NormalPair<Real>;

  template <class BlockOf>
  SAMEDICE_DEVICE static Four<T> portable(const plan::Distribution& d, const BlockOf& block_of) {
    const math::Block block = block_of(0);
    return stored(d, math::portable_normals<Real>(block.w[0], block.w[1]),
                  math::portable_normals<Real>(block.w[2], block.w[3]));
  }

  SAMEDICE_DEVICE static Four<T> grid(const plan::Distribution& d, const math::Block& block) {
    if constexpr (math::is_single<Real>) {
      return stored(d, math::grid_normals(block.w[0], block.w[1]),
                    math::grid_normals(block.w[2], block.w[3]));
    } else {
      const Pair pair = math::grid_normals_f64(grid_unit_f64(block, 0), grid_unit_f64(block, 1));
      return stored(d, pair, pair);
    }
  }

  SAMEDICE_DEVICE static Four<T> stored(const plan::Distribution& d, Pair a, Pair b) {
    a = a.scaled(static_cast<Real>(d.mean), static_cast<Real>(d.stddev));
    b = b.scaled(static_cast<Real>(d.mean), static_cast<Real>(d.stddev));
    return {{narrow<T>(a.even), narrow<T>(a.odd), narrow<T>(b.even), narrow<T>(b.odd)}};
  }
};

template <class T>
struct Exponential {
  using Real = plan::RealFor<T>;

  template <class BlockOf>
  SAMEDICE_DEVICE static Four<T> portable(const plan::Distribution& d, const BlockOf& block_of) {
    const math::Block block = block_of(0);
    return scaled(d, [&](int i) { return math::portable_exponential<Real>(block.w[i]); });
  }

  SAMEDICE_DEVICE static Four<T> grid(const plan::Distribution& d, const math::Block& block) {
    return scaled(d, [&](int i) -> Real {
      if (!math::is_single<Real>) return math::grid_exponential(grid_unit_f64(block, i));
      return d.mirrored ? math::mirrored_exponential(block.w[i])
                        : math::grid_exponential(math::grid_uniform(block.w[i]));
    });
  }

  template <class Standard>
  SAMEDICE_DEVICE static Four<T> scaled(const plan::Distribution& d, const Standard& standard) {
    return four([&](int i) { return narrow<T>(d.scale.as<Real>()(standard(i))); });
  }
};

// What randperm sorts by.
template <class T>
struct Key {
  template <class BlockOf>
  SAMEDICE_DEVICE static Four<T> portable(const plan::Distribution&, const BlockOf& block_of) {
    const math::Block a = block_of(0), b = block_of(1);
    return four([&](int i) { return math::join(a.w[i], b.w[i]); });
  }

  SAMEDICE_DEVICE static Four<T> grid(const plan::Distribution& d, const math::Block& block) {
    return four([&](int i) {
      const std::uint64_t two = math::join(block.w[i % 2 * 2], block.w[i % 2 * 2 + 1]);
      return math::grid_key(d.words == 1 ? block.w[i] : two, d.key_bits);
    });
  }
};

template <class T>
struct Integer {
  template <class BlockOf>
  SAMEDICE_DEVICE static Four<T> portable(const plan::Distribution& d, const BlockOf& block_of) {
    const math::Block a = block_of(0), b = block_of(1);
    // Only a 64-bit type holds a range that needs a third word.
    if (sizeof(T) < 8 || d.words == 2) {
      return above(d, [&](int i) { return math::portable_integer(a.w[i], b.w[i], d.range); });
    }
    const math::Block c = block_of(2);
    return above(d, [&](int i) { return math::portable_integer(a.w[i], b.w[i], c.w[i], d.range); });
  }

  SAMEDICE_DEVICE static Four<T> grid(const plan::Distribution& d, const math::Block& block) {
    if (d.words == 1) {
      return above(d, [&](int i) { return math::grid_integer(block.w[i], d.range); });
    }
    return above(d, [&](int i) {
      return i < 2 ? math::grid_integer(block.w[i % 2 * 2], block.w[i % 2 * 2 + 1], d.range) : 0;
    });
  }

  template <class Distance>
  SAMEDICE_DEVICE static Four<T> above(const plan::Distribution& d, const Distance& distance) {
    return four([&](int i) { return math::integer_above<T>(d.low, distance(i)); });
  }
};

template <class T>
struct Bernoulli {
  template <class BlockOf>
  SAMEDICE_DEVICE static Four<T> portable(const plan::Distribution& d, const BlockOf& block_of) {
    return below_limit(d, block_of(0));
  }

  SAMEDICE_DEVICE static Four<T> grid(const plan::Distribution& d, const math::Block& block) {
    if (!std::is_same_v<T, double>) return below_limit(d, block);
    return four([&](int i) {
      return outcome(math::grid_bernoulli_f64(block.w[i % 2 * 2], block.w[i % 2 * 2 + 1], d.p));
    });
  }

  SAMEDICE_DEVICE static Four<T> below_limit(const plan::Distribution& d,
                                             const math::Block& block) {
    return four([&](int i) { return outcome(block.w[i] < d.limit); });
  }
  SAMEDICE_DEVICE static T outcome(bool hit) { return hit ? math::from_integer<T>(1) : T{}; }
};

}  // namespace samedice::cuda
