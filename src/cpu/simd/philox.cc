#include "cpu/philox.h"

#include "cpu/simd/philox.h"

namespace samedice::cpu {
namespace simd {
namespace {

template <bool floats>
SAMEDICE_INLINE V32 finish(V32 words) {
  if constexpr (!floats) return words;
  const auto bits =
      hn::BitCast(hn::RebindToSigned<D32>(), words & hn::Set(d32, math::unit_float_bits));
  return hn::BitCast(d32, hn::ConvertTo(df, bits) * splat(math::unit_float_step));
}

template <bool floats, int rounds>
void fill_rounds(const PhiloxSequence& sequence, std::int64_t blocks, void* memory, bool stream) {
  auto* const out = static_cast<std::uint32_t*>(memory);
  const Store kind = store_kind(out, stream);
  Blocks counters = splat_counter(sequence.first);
  counters.w[0] += interleaved_lanes();
  for_each_group(sequence.key, rounds, blocks, CountingFrom<0>{counters},
                 [=](std::int64_t index, const Blocks& group) SAMEDICE_INLINE_LAMBDA {
                   const OrderedWords words = in_order(group);
                   std::uint32_t* to = out + 4 * index;
                   const std::int64_t left = 4 * (blocks - index);
                   if (HWY_LIKELY(left >= 2 * lanes)) {
                     store_bytes(finish<floats>(words.first), to, kind);
                     store_bytes(finish<floats>(words.second), to + lanes, kind);
                   } else {
                     store_some(d32, finish<floats>(words.first), to, lesser(left, lanes));
                     if (left > lanes)
                       store_some(d32, finish<floats>(words.second), to + lanes, left - lanes);
                   }
                 });
}

template <bool floats>
void fill(const PhiloxSequence& sequence, std::int64_t blocks, void* out, bool stream) {
  (sequence.rounds == 7 ? fill_rounds<floats, 7> : fill_rounds<floats, 10>)(sequence, blocks, out,
                                                                            stream);
}

}  // namespace
}  // namespace simd

template <>
const PhiloxKernels& kernels_for<PhiloxKernels, simd::isa>() {
  static constexpr PhiloxKernels table{simd::fill<false>, simd::fill<true>};
  return table;
}

}  // namespace samedice::cpu
