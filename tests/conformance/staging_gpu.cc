#include <algorithm>
#include <cstring>

#include "conformance/back_end.h"
#include "conformance/device_memory.h"

namespace samedice::test {
namespace {

constexpr std::byte poison{0xFF};

// Host bytes, and their copy on the device, which has the same place in a 16-byte packet.
struct Mirror {
  const std::byte *begin, *end;
  DeviceMemory memory{};

  std::int64_t lead() const {
    return static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(begin) % 16);
  }

  void upload() {
    std::vector<std::byte> bytes(lead() + (end - begin), poison);
    std::memcpy(bytes.data() + lead(), begin, end - begin);
    memory = device_memory(std::ssize(bytes));
    must(cudaMemcpy(memory.get(), bytes.data(), bytes.size(), cudaMemcpyHostToDevice));
  }

  void download() const {
    std::vector<std::byte> bytes(lead() + (end - begin));
    must(cudaMemcpy(bytes.data(), memory.get(), bytes.size(), cudaMemcpyDeviceToHost));
    EXPECT_EQ(std::count(bytes.begin(), bytes.begin() + lead(), poison), lead());
    // An input may be in read-only memory.
    if (std::memcmp(begin, bytes.data() + lead(), end - begin) == 0) return;
    std::memcpy(const_cast<std::byte*>(begin), bytes.data() + lead(), end - begin);
  }
};

}  // namespace

bool on_gpu() { return true; }

void Staging::run(std::optional<Cuda>& cuda, const std::function<void()>& call,
                  std::int64_t workspace_bytes) {
  if (!cuda) cuda.emplace();
  add(cuda->bad_targets);
  add(cuda->random_state);
  regions_.back().end *= 2;  // a seed and an offset
  std::erase_if(regions_, [](const Region& r) { return r.data == nullptr || r.first == r.end; });
  const auto at = [](const Region& r, std::int64_t offset) {
    return static_cast<const std::byte*>(r.data) + offset;
  };
  std::sort(regions_.begin(), regions_.end(),
            [&](const Region& a, const Region& b) { return at(a, a.first) < at(b, b.first); });

  std::vector<Mirror> mirrors;
  for (const Region& region : regions_) {
    if (mirrors.empty() || at(region, region.first) >= mirrors.back().end) {
      mirrors.push_back({at(region, region.first), at(region, region.end)});
    }
    mirrors.back().end = std::max(mirrors.back().end, at(region, region.end));
  }
  for (Mirror& mirror : mirrors) mirror.upload();
  auto mirror = mirrors.begin();
  for (const Region& region : regions_) {
    while (at(region, region.first) >= mirror->end) ++mirror;
    region.move_to(mirror->memory.get() + mirror->lead() + (at(region, 0) - mirror->begin));
  }
  const DeviceMemory workspace = device_memory(workspace_bytes);
  cuda->workspace = {workspace.get(), static_cast<std::size_t>(workspace_bytes)};

  // Every other call goes through a graph.
  static int calls = 0;
  const auto call_on = [&](cudaStream_t stream) {
    cuda->stream = stream;
    call();
  };
  calls++ % 2 == 0 ? call_on(Captured::stream()) : Captured(call_on).launch();
  must(cudaStreamSynchronize(Captured::stream()));
  for (const Mirror& each : mirrors) each.download();
}

}  // namespace samedice::test
