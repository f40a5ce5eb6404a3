// The loops from words to values, for plain/random.cc and simd/random.cc alike. They call the
// scalar definitions in math/, and the compiler vectorises them for each instruction set.
#pragma once

#include <cstdint>
#include <type_traits>

#include "cpu/random.h"
#include "math/normal.h"
#include "math/random.h"
#include "math/randperm.h"
#include "plan/dtypes.h"

// Everything here is forced inline or has internal linkage: see simd/lanes.h.
namespace samedice::cpu::random_values {

using plan::Distribution;
using Word = std::uint32_t;

// The compiler does not vectorise stores of a struct, so 16-bit floats are stored as their bits.
template <class T>
using Stored = std::conditional_t<std::is_class_v<T>, std::uint16_t, T>;

template <class T, class Value>
SAMEDICE_INLINE static void fill(void* out, std::int64_t count, Value value) {
  auto* to = static_cast<Stored<T>*>(out);
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i) to[i] = value(i);
}

// value(i) is the tile's i-th.
template <class T, class Value>
SAMEDICE_INLINE static void place(const Placement& to, Value value) {
  // Elements of the widest vector. Redoing some in a last, whole one is quicker than a scalar tail.
  constexpr std::int64_t step = sizeof(T) < 4 ? 64 / sizeof(T) : 16;
  for (const Piece *piece = to.pieces, *end = piece + to.piece_count; piece != end; ++piece) {
    const std::int64_t length = piece->length;
    std::int64_t count = length < step ? length : length & -step;
    for (std::int64_t done = 0;; done = length - step, count = step) {
      fill<T>(static_cast<Stored<T>*>(to.out) + piece->out + done, count,
              [=, first = piece->value + done](std::int64_t i) { return value(first + i); });
      if (done + count == length) break;
    }
  }
}

template <class T>
SAMEDICE_INLINE static Stored<T> stored(T value) {
  if constexpr (std::is_class_v<T>) {
    return value.bits;
  } else {
    return value;
  }
}

SAMEDICE_INLINE static double grid_unit_f64(const Word* words, std::int64_t i) {
  return math::grid_uniform_f64(words[2 * i], words[2 * i + 1]);
}

template <class T>
static void uniform(const Distribution& d, const WordTile& tile, const Placement& to) {
  using Real = plan::RealFor<T>;
  const math::Interval<Real> interval = d.interval.as<Real>();
  const Word* words = tile.use[0];
  if (d.portable) {
    place<T>(to, [=, lower = tile.use[1]](std::int64_t i) {
      const Real unit = math::is_single<Real> ? math::portable_unit(words[i])
                                              : math::portable_unit_f64(words[i], lower[i]);
      return stored(math::portable_uniform<T>(unit, interval));
    });
  } else {
    place<T>(to, [=](std::int64_t i) {
      const Real unit =
          math::is_single<Real> ? math::grid_uniform(words[i]) : grid_unit_f64(words, i);
      return stored(math::grid_uniform_between<T>(unit, interval));
    });
  }
}

template <class Real, class Pair>
SAMEDICE_INLINE static void put_pair(Real* out, std::int64_t j, Real mean, Real stddev, Pair pair) {
  const math::NormalPair<Real> z = pair(j).scaled(mean, stddev);
  out[2 * j] = z.even;
  out[2 * j + 1] = z.odd;
}

template <class Real>
static void normal_reals(const Distribution& d, const Word* words, std::int64_t count, Real* out) {
  const auto mean = static_cast<Real>(d.mean);
  const auto stddev = static_cast<Real>(d.stddev);
  const auto each_pair = [=](auto pair) {
#pragma omp simd
    for (std::int64_t j = 0; j < count / 2; ++j) put_pair(out, j, mean, stddev, pair);
  };
  if (d.portable) {
    each_pair([=](auto j) { return math::portable_normals<Real>(words[2 * j], words[2 * j + 1]); });
  } else if constexpr (math::is_single<Real>) {
    each_pair([=](auto j) { return math::grid_normals(words[2 * j], words[2 * j + 1]); });
  } else {
    each_pair([=](auto j) {
      return math::grid_normals_f64(grid_unit_f64(words, 2 * j), grid_unit_f64(words, 2 * j + 1));
    });
  }
}

template <class T>
static void normal(const Distribution& d, const WordTile& tile, const Placement& to) {
  // They come in pairs, so only a whole tile can be written where it belongs.
  if constexpr (!std::is_class_v<T>) {
    if (to.pieces[0].length == to.count) {
      return normal_reals(d, tile.use[0], to.count, static_cast<T*>(to.out) + to.pieces[0].out);
    }
  }
  alignas(64) plan::RealFor<T> reals[4 * tile_blocks];
  normal_reals(d, tile.use[0], to.count, reals);
  place<T>(to, [&](std::int64_t i) { return stored(math::narrow<T>(reals[i])); });
}

template <class T>
static void exponential(const Distribution& d, const WordTile& tile, const Placement& to) {
  using Real = plan::RealFor<T>;
  const auto with = [&](auto standard) {
    place<T>(to, [standard, scale = d.scale.as<Real>()](std::int64_t i) {
      return stored(math::narrow<T>(scale(standard(i))));
    });
  };
  const Word* words = tile.use[0];
  if (d.portable) return with([=](auto i) { return math::portable_exponential<Real>(words[i]); });
  if constexpr (!math::is_single<Real>) {
    with([=](auto i) { return math::grid_exponential(grid_unit_f64(words, i)); });
  } else if (d.mirrored) {
    with([=](auto i) { return math::mirrored_exponential(words[i]); });
  } else {
    with([=](auto i) { return math::grid_exponential(math::grid_uniform(words[i])); });
  }
}

static void key(const Distribution& d, const WordTile& tile, const Placement& to) {
  const Word* a = tile.use[0];
  const int bits = d.key_bits;
  if (d.portable) {
    place<std::uint64_t>(to, [a, b = tile.use[1]](auto i) { return math::join(a[i], b[i]); });
  } else if (d.words == 1) {
    place<std::uint64_t>(to, [=](auto i) { return math::grid_key(a[i], bits); });
  } else {
    place<std::uint64_t>(
        to, [=](auto i) { return math::grid_key(math::join(a[2 * i], a[2 * i + 1]), bits); });
  }
}

template <class T>
static void integer(const Distribution& d, const WordTile& tile, const Placement& to) {
  const auto with = [&](auto distance) {
    place<T>(to, [distance, low = d.low](std::int64_t i) {
      return stored(math::integer_above<T>(low, distance(i)));
    });
  };
  const Word* a = tile.use[0];
  const Word* b = tile.use[1];
  const Word* c = tile.use[2];
  const std::uint64_t range = d.range;
  if (d.portable && d.words == 2) {
    with([=](auto i) { return math::portable_integer(a[i], b[i], range); });
  } else if (d.portable) {
    with([=](auto i) { return math::portable_integer(a[i], b[i], c[i], range); });
  } else if (d.words == 1) {
    // math::grid_integer, without a division, which would not vectorise. The quotient is at most 1
    // too small.
    const Word divisor = math::low_word(range);
    with([=, inverse = ~Word{0} / divisor](auto i) {
      const Word rest = a[i] - math::high_word(std::uint64_t{a[i]} * inverse) * divisor;
      return rest < divisor ? rest : rest - divisor;
    });
  } else {
    with([=](auto i) { return math::grid_integer(a[2 * i], a[2 * i + 1], range); });
  }
}

template <class T>
static void bernoulli(const Distribution& d, const WordTile& tile, const Placement& to) {
  const Stored<T> one = stored(math::from_integer<T>(1));
  const Word* words = tile.use[0];
  if (d.words == 2) {
    place<T>(to, [=, p = d.p](auto i) {
      return math::grid_bernoulli_f64(words[2 * i], words[2 * i + 1], p) ? one : 0;
    });
  } else if (d.limit == 0) {
    place<T>(to, [](auto) { return 0; });
  } else {
    const Word last = math::low_word(d.limit - 1);
    place<T>(to, [=](auto i) { return words[i] <= last ? one : 0; });
  }
}

template <class T>
static void values_as(const Distribution& d, const WordTile& tile, const Placement& to) {
  if (d.kind == Distribution::Kind::integer) return integer<T>(d, tile, to);
  if (d.kind == Distribution::Kind::bernoulli) return bernoulli<T>(d, tile, to);
  if constexpr (!std::is_integral_v<T>) {
    if (d.kind == Distribution::Kind::exponential) return exponential<T>(d, tile, to);
    (d.kind == Distribution::Kind::uniform ? uniform<T> : normal<T>)(d, tile, to);
  }
}

static void values(const Distribution& d, const WordTile& tile, const Placement& to) {
  if (d.kind == Distribution::Kind::key) return key(d, tile, to);
  if (d.dtype == DType::u8) return values_as<std::uint8_t>(d, tile, to);
  if (d.dtype == DType::i64) return values_as<std::int64_t>(d, tile, to);
  if (d.dtype == DType::i32 || d.dtype == DType::u32) return values_as<Word>(d, tile, to);
  plan::visit_floating(d.dtype, [&]<class T>(T) { values_as<T>(d, tile, to); });
}

template <class P>
static void decide_as(const Distribution& d, const Stored<P>* p, std::int64_t count, Word* words) {
  const auto with = [=](auto hit) {
    fill<Word>(words, count, [=](auto i) { return hit(words[i], math::widen(P{p[i]})) ? 0 : 1; });
  };
  if (d.portable) {
    with([](Word word, double each) { return math::portable_bernoulli(word, each); });
  } else if (d.dtype == DType::f64) {
    with([](Word word, auto each) { return math::grid_bernoulli(word, each, true); });
  } else {
    with([](Word word, auto each) { return math::grid_bernoulli(word, each, false); });
  }
}

static void decide(const Distribution& d, DType p_type, const void* p, std::int64_t count,
                   Word* words) {
  plan::visit_floating(
      p_type, [&]<class P>(P) { decide_as<P>(d, static_cast<const Stored<P>*>(p), count, words); });
}

static void gather(const void* from, std::int64_t stride, std::int64_t bytes, std::int64_t count,
                   void* out) {
  // Only a constant stride vectorises.
  const auto as = [=]<class T>(T) {
    const auto* elements = static_cast<const T*>(from);
    if (stride == 2) return fill<T>(out, count, [=](auto i) { return elements[2 * i]; });
    fill<T>(out, count, [=](auto i) { return elements[4 * i]; });
  };
  if (bytes == 1) return as(std::uint8_t{});
  if (bytes == 2) return as(std::uint16_t{});
  if (bytes == 4) return as(std::uint32_t{});
  as(std::uint64_t{});
}

}  // namespace samedice::cpu::random_values
