// A whole AscendC kernel, launch and DataCopy included, beside one native call.
#include <algorithm>
#include <cstring>
#include <vector>

#include "harness.h"
#include "kernel_operator.h"
#include "samedice/philox.h"

namespace samedice::bench {
namespace {

// Each block fills its own stretch of the output, a tile at a time.
void kernel(GM_ADDR out, std::int64_t tile) {
  AscendC::GlobalTensor<float> global;
  global.SetGlobalBuffer(reinterpret_cast<float*>(out), large);
  AscendC::TPipe pipe;
  AscendC::TQue<AscendC::TPosition::VECOUT, 1> queue;
  pipe.InitBuffer(queue, 2, tile * static_cast<std::int64_t>(sizeof(float)));
  const std::int64_t stretch = large / AscendC::GetBlockNum();
  const std::int64_t end = stretch * (AscendC::GetBlockIdx() + 1);
  for (std::int64_t first = end - stretch; first < end; first += tile) {
    const std::int64_t count = std::min(tile, end - first);
    AscendC::LocalTensor<float> local = queue.AllocTensor<float>();
    AscendC::PhiloxRandom<10>(local, {1, 0}, {static_cast<std::uint32_t>(first / 4), 0, 0, 0},
                              count);
    queue.EnQue(local);
    local = queue.DeQue<float>();
    AscendC::DataCopy(global[first], local, count);
    queue.FreeTensor(local);
  }
}

void native(float* out) { philox(View(out, {large}), {.key = {1, 0}}); }

// The kernel's calls without the layer, which tells the layer's cost from the tiling's.
void native_tiles(float* out, std::int64_t tile) {
  for (std::int64_t first = 0; first < large; first += tile) {
    philox(View(out + first, {std::min(tile, large - first)}),
           {.key = {1, 0}, .counter = {static_cast<std::uint32_t>(first / 4), 0, 0, 0}});
  }
}

float* output_floats() { return static_cast<float*>(output(DType::f32, {large}).data); }

void add_kernel(std::int64_t tile, int threads, const std::string& suffix) {
  const std::string name = "ascendc/tiles of " + std::to_string(tile) + suffix;
  const auto prepare = [=] {
    float* out = output_floats();
    Work work = [=] { require(ascendc::launch(4, kernel, out, tile).ok(), name); };
    std::memset(out, 0, large * sizeof(float));
    work();
    std::vector<float> want(large);
    native(want.data());
    require(std::equal(want.begin(), want.end(), out), name);
    return work;
  };
  add(name, large, prepare, threads);
  show_time(name, "ascendc/native" + suffix);
  if (threads > 1) return;
  add(name + "/native", large,
      [=]() -> Work { return [tile, out = output_floats()] { native_tiles(out, tile); }; });
  show_time(name, name + "/native");
}

const bool registered = [] {
  for (const int threads : {1, 2}) {
    const std::string suffix = threads == 2 ? "/2 threads" : "";
    const auto prepare = []() -> Work { return [out = output_floats()] { native(out); }; };
    add("ascendc/native" + suffix, large, prepare, threads);
    add_kernel(65504, threads, suffix);  // about the most that a uint16_t count allows
    add_kernel(32768, threads, suffix);
  }
  add_kernel(8192, 1, "");
  add_kernel(1024, 1, "");
  return true;
}();

}  // namespace
}  // namespace samedice::bench
