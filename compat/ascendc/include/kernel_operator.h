// The part of AscendC that a kernel built around PhiloxRandom needs, for an ordinary C++11
// compiler. Misuse is a fault, which is reported and never thrown: see samedice_ascendc/launch.h.
#pragma once

#include <cstddef>
#include <cstdint>

#include "samedice_ascendc/data_copy.h"
#include "samedice_ascendc/half.h"
#include "samedice_ascendc/launch.h"
#include "samedice_ascendc/philox_random.h"
#include "samedice_ascendc/pipe.h"
#include "samedice_ascendc/tensor.h"

// NOLINTBEGIN(bugprone-reserved-identifier): the language's own keywords
#define __aicore__
#ifndef __global__  // NVIDIA's headers have it too
#define __global__
#endif
#define __gm__
// NOLINTEND(bugprone-reserved-identifier)
#define GM_ADDR __gm__ uint8_t*

enum pipe_t { PIPE_S, PIPE_V, PIPE_MTE2, PIPE_MTE3, PIPE_ALL };

namespace AscendC {

// Outside a launch, a kernel is block 0 of 1.
inline int64_t GetBlockIdx() { return samedice::ascendc::detail::block_index(); }
inline int64_t GetBlockNum() { return samedice::ascendc::detail::block_count(); }

// The steps of a block already run in program order.
template <pipe_t Pipe>
void PipeBarrier() {}

}  // namespace AscendC
