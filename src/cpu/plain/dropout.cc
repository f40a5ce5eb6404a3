#include "cpu/dropout.h"

#include <cstring>

#include "math/convert.h"
#include "plan/dtypes.h"

namespace samedice::cpu {
namespace {

void portable(const PortableDraw& draw) {
  const math::KeepRule& rule = draw.rule;
  const std::uint64_t base = first_index(draw.list);
  std::uint8_t* bits = draw.bits;
  for (const BlockList::Range& range : std::span(draw.list.ranges, draw.list.range_count)) {
    for (std::uint32_t i = 0; i < range.blocks; ++i) {
      *bits++ = math::portable_keep_byte(rule.portable, rule.threshold, base + range.first + i);
    }
  }
}

void grid(const math::KeepRule& rule, math::GridPlace first, std::int64_t threads,
          std::uint8_t* bits, std::int64_t plane) {
  const int width = rule.grid.width;
  const auto put = [&](std::uint8_t* to, std::int64_t bit, std::uint32_t word) {
    const int kept = word < rule.threshold ? 1 : 0;
    to[bit / 8] = (bit % 8 == 0 ? 0 : to[bit / 8]) | kept << bit % 8;
  };
  for (std::int64_t t = 0; t < threads; ++t) {
    for (int lane = 0; lane < width; lane += 4) {
      const math::Block block = rule.grid.block(first.thread + t, first.step + lane / 4);
      for (int word = 0; word < 4; ++word) {
        if (width == 1) {
          put(bits + word * plane, t, block.w[word]);
        } else if (word < width) {
          put(bits, t * width + lane + word, block.w[first.word + word]);
        }
      }
    }
  }
}

// Through bytes, because in place the output may have another type.
template <class T>
auto read(const void* from, std::int64_t i) {
  T x;
  std::memcpy(&x, static_cast<const T*>(from) + i, sizeof x);
  return math::widen(x);
}

template <class In, class Out>
void apply(const ApplyRun& run, const std::uint8_t* bits, std::int64_t bit,
           const ApplyOptions& options) {
  using Real = plan::RealFor<In, Out>;
  const auto [input, biases, residuals, out, count] = run;
  const auto scale = static_cast<Real>(options.scaling.scale);
  const bool multiplies = options.scaling.multiplies;
  for (std::int64_t i = 0; i < count; ++i, ++bit) {
    const Real x = read<In>(input, i);
    const Real bias = biases != nullptr ? read<In>(biases, i) : math::no_addend;
    const Real residual = residuals != nullptr ? read<Out>(residuals, i) : math::no_addend;
    // A table, not a branch, which would be mispredicted for every other element.
    const Real outcomes[2] = {math::dropout_add_value(x, bias, residual, false, scale, multiplies),
                              math::dropout_add_value(x, bias, residual, true, scale, multiplies)};
    const Out y = math::narrow<Out>(outcomes[bits[bit >> 3] >> (bit & 7) & 1]);
    std::memcpy(static_cast<Out*>(out) + i, &y, sizeof y);
  }
}

}  // namespace

template <>
const DropoutKernels& kernels_for<DropoutKernels, Isa::plain>() {
  using F = float;
  using H = Float16;
  using B = BFloat16;
  using D = double;
  static constexpr DropoutKernels table{portable,
                                        grid,
                                        {{apply<F, F>, apply<F, H>, apply<F, B>, apply<F, D>},
                                         {apply<H, F>, apply<H, H>, apply<H, B>, apply<H, D>},
                                         {apply<B, F>, apply<B, H>, apply<B, B>, apply<B, D>},
                                         {apply<D, F>, apply<D, H>, apply<D, B>, apply<D, D>}},
                                        {},
                                        {}};
  return table;
}

}  // namespace samedice::cpu
