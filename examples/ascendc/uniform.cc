// An AscendC kernel that fills global memory with uniform floats, a tile at a time, on several
// blocks. Only the launch in main() is particular to samedice.
#include <cstdio>
#include <vector>

#include "kernel_operator.h"

constexpr uint32_t tile = 128;

// `count` is a multiple of the tile.
extern "C" __global__ __aicore__ void uniform(GM_ADDR out, uint32_t count) {
  AscendC::GlobalTensor<float> global;
  global.SetGlobalBuffer(reinterpret_cast<__gm__ float*>(out), count);
  AscendC::TPipe pipe;
  AscendC::TQue<AscendC::TPosition::VECOUT, 1> queue;
  pipe.InitBuffer(queue, 2, tile * sizeof(float));

  const AscendC::PhiloxKey key = {0, 0};
  const int64_t step = AscendC::GetBlockNum() * tile;
  for (int64_t first = AscendC::GetBlockIdx() * tile; first < count; first += step) {
    // One step of the counter gives four numbers, so the result is the same on any block count.
    const AscendC::PhiloxCounter counter = {static_cast<uint32_t>(first / 4), 0, 0, 0};
    AscendC::LocalTensor<float> local = queue.AllocTensor<float>();
    AscendC::PhiloxRandom<10>(local, key, counter, tile);
    queue.EnQue(local);

    local = queue.DeQue<float>();
    AscendC::DataCopy(global[first], local, tile);
    queue.FreeTensor(local);
  }
}

int main() {
  constexpr uint32_t count = 1024;
  std::vector<float> numbers(count);
  if (!samedice::ascendc::launch(4, uniform, numbers.data(), count).ok()) return 1;
  std::printf("%.8f %.8f %.8f ... %.8f %.8f %.8f\n", numbers[0], numbers[1], numbers[2],
              numbers[1021], numbers[1022], numbers[1023]);
}
