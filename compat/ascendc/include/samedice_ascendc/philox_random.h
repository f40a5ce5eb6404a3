// Number i of the sequence is word i % 4 of the Philox4x32 block at counter + i / 4. Integers get
// the word's bits; a float is its low 23 bits times 2^-23. dstLocal starts on a 32-byte boundary.
#pragma once

#include <cstdint>
#include <type_traits>

#include "samedice_ascendc/detail.h"
#include "samedice_ascendc/tensor.h"

namespace samedice {
namespace ascendc {
namespace detail {

template <uint16_t Rounds, typename T>
Draw draw(const uint32_t* key, const uint32_t* counter) {
  static_assert(Rounds == 7 || Rounds == 10, "PhiloxRandom: Rounds must be 7 or 10");
  static_assert(std::is_same<T, uint32_t>::value || std::is_same<T, int32_t>::value ||
                    std::is_same<T, float>::value,
                "PhiloxRandom: T must be uint32_t, int32_t or float");
  return Draw{key, counter, Rounds, std::is_same<T, float>::value};
}

}  // namespace detail
}  // namespace ascendc
}  // namespace samedice

namespace AscendC {

using PhiloxKey = uint32_t[2];
using PhiloxCounter = uint32_t[4];  // least significant word first

// stride and column are multiples of 4, and stride >= column.
struct PhiloxRandomParams {
  uint32_t stride;
  uint32_t row;
  uint32_t column;
};

// Writes numbers 0 to count - 1. The device's count is a uint16_t; here it is wider, so that one
// past 65535 is reported instead of being cut short in silence.
template <uint16_t Rounds = 7, typename T>
void PhiloxRandom(const LocalTensor<T>& dstLocal, const PhiloxKey& philoxKey,
                  const PhiloxCounter& philoxCounter, int64_t count) {
  namespace detail = samedice::ascendc::detail;
  detail::philox_random(dstLocal.untyped(), detail::draw<Rounds, T>(philoxKey, philoxCounter),
                        count);
}

// Writes number r * stride + c to dstLocal[r * column + c].
template <uint16_t Rounds = 7, typename T>
void PhiloxRandom(const LocalTensor<T>& dstLocal, const PhiloxKey& philoxKey,
                  const PhiloxCounter& philoxCounter, const PhiloxRandomParams& params) {
  namespace detail = samedice::ascendc::detail;
  detail::philox_random(dstLocal.untyped(), detail::draw<Rounds, T>(philoxKey, philoxCounter),
                        params.stride, params.row, params.column);
}

}  // namespace AscendC
