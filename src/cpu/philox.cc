#include "cpu/philox.h"

#include <algorithm>

#include "cpu/axes.h"
#include "cpu/copy.h"
#include "cpu/parallel.h"
#include "cpu/stores.h"

namespace samedice::cpu {
namespace {

// Writes numbers [position, position + count) of the sequence, `stride` elements apart.
void write_run(PhiloxKernels::Fill fill, const PhiloxSequence& sequence, std::int64_t position,
               std::int64_t count, std::uint32_t* out, std::int64_t stride, bool stream) {
  constexpr std::int64_t buffer_blocks = 256;
  for (std::int64_t done = 0; done < count;) {
    const std::int64_t skip = (position + done) % 4;
    const std::int64_t left = count - done;
    const PhiloxSequence here{sequence.key, sequence.first.plus((position + done) / 4),
                              sequence.rounds};
    const std::int64_t room = blocks_before_carry(here.first);
    if (stride == 1 && skip == 0 && left >= 4) {
      const std::int64_t blocks = std::min(left / 4, room);
      fill(here, blocks, out + done, stream);
      done += 4 * blocks;
      continue;
    }
    std::uint32_t buffer[4 * buffer_blocks];
    const std::int64_t blocks = std::min(
        {math::ceil_div<std::int64_t>(skip + left, 4), stride == 1 ? 1 : buffer_blocks, room});
    fill(here, blocks, buffer, false);
    const std::int64_t length = std::min(left, 4 * blocks - skip);
    copy_run(buffer + skip, 1, out + done * stride, stride, length, sizeof *out);
    done += length;
  }
}

}  // namespace

void philox(const PhiloxSequence& sequence, const plan::Positions& positions, const View& out,
            bool streaming) {
  const auto& kernels = active_kernels<PhiloxKernels>();
  const PhiloxKernels::Fill fill = out.dtype == DType::f32 ? kernels.floats : kernels.words;
  const Axes<2> axes = Axes<2>(out.shape, {&positions.strides, &out.strides}).joined<0, 1>();
  const bool stream = streaming || worth_streaming(out);
  const std::int64_t count = axes.count();
  constexpr std::int64_t unit = 1024;  // keeps each thread's start on a cache line and a block
  parallel_for(math::ceil_div(count, unit), threads_for(count, 1 << 14), Schedule::even,
               [&](int worker, std::int64_t begin, std::int64_t end) {
                 axes.for_each_run(begin * unit, std::min(end * unit, count) - begin * unit,
                                   [&](auto at, auto, std::int64_t length) {
                                     write_run(fill, sequence, positions.first + at[0], length,
                                               static_cast<std::uint32_t*>(out.data) + at[1],
                                               axes.inner().strides[1], stream);
                                   });
                 // A caller that streams piece after piece fences its own thread once.
                 if (stream && !(streaming && worker == 0)) finish_streaming();
               });
}

}  // namespace samedice::cpu
