// A checked call for random numbers, with its profile resolved. This is all that a back end sees.
#pragma once

#include <cstdint>
#include <optional>

#include "math/exponential.h"
#include "math/grid_launches.h"
#include "math/portable_stream.h"
#include "math/random.h"
#include "plan/positions.h"
#include "samedice/view.h"

namespace samedice::plan {

// How words become values.
struct Distribution {
  enum class Kind : std::uint8_t { uniform, normal, integer, bernoulli, exponential, key };
  static constexpr int most_words = 3;

  Kind kind = Kind::uniform;
  DType dtype = DType::f32;
  bool portable = true;
  // Words an element. A portable one takes each from a use of its own; a GPU's take neighbours.
  int words = 1;
  math::Use uses[most_words]{};

  math::Interval<double> interval{};       // uniform
  double mean = 0, stddev = 1;             // normal
  std::int64_t low = 0;                    // integer
  std::uint64_t range = 0;                 // integer; 0 stands for 2^64
  std::uint64_t limit = 0;                 // bernoulli on one word: 1 when it is below this
  double p = 0;                            // bernoulli on two words
  math::ExponentialScale<double> scale{};  // exponential
  bool mirrored = false;                   // exponential: the rule of PyTorch 2.16
  int key_bits = 64;                       // key, which randperm sorts by

  SAMEDICE_INLINE int per_block() const { return portable ? 4 : 4 / words; }
};

struct Random {
  // Which block serves the element at position i.
  enum class Deal : std::uint8_t {
    portable,  // block i / 4 of each use
    threads,   // the first block of thread i / 4
    grid,      // `launches` says
  };

  Distribution distribution;
  Deal deal = Deal::portable;
  std::uint64_t seed = 0;
  std::uint64_t offset = 0;
  int rounds = 10;
  math::GridLaunches launches{};

  Positions positions;
  View out;
  std::optional<ConstView> probabilities;
};

}  // namespace samedice::plan
