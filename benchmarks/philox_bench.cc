#include <Random123/philox.h>

#include <cstring>
#include <vector>

#include "harness.h"
#include "samedice/philox.h"

namespace samedice::bench {
namespace {

// Read at run time, as a caller's key would be.
volatile std::uint32_t key_word = 1234;

void random123(std::uint32_t* out, std::int64_t count) {
  const philox4x32_key_t key{{key_word, 0}};
  philox4x32_ctr_t counter{{0, 0, 0, 0}};
  for (std::int64_t i = 0; i < count; i += 4, ++counter.v[0]) {
    const philox4x32_ctr_t block = philox4x32_R(10, counter, key);
    std::memcpy(out + i, block.v, sizeof block.v);
  }
}

void add_philox(const std::string& name, std::int64_t count, int threads) {
  add(
      name, count,
      [=]() -> Work {
        const View out = output(DType::u32, {count});
        Work work = [=] { philox(out, {.key = {key_word, 0}}); };
        work();
        std::vector<std::uint32_t> want(count);
        random123(want.data(), count);
        require(std::memcmp(want.data(), out.data, 4 * count) == 0, name);
        return work;
      },
      threads);
}

const bool registered = [] {
  for (const std::int64_t count : {small, large}) {
    const std::string size = std::to_string(count);
    add("random123/" + size, count, [=]() -> Work {
      auto* out = static_cast<std::uint32_t*>(output(DType::u32, {count}).data);
      return [=] { random123(out, count); };
    });
    add_philox("philox/" + size, count, 1);
    show_speed("philox/" + size, "random123/" + size);
  }
  constexpr std::int64_t cached = 1 << 18;
  add_philox("philox/262144", cached, 1);
  add_philox("philox/262144/2 threads", cached, 2);
  show_speed("philox/262144/2 threads", "philox/262144");
  return true;
}();

}  // namespace
}  // namespace samedice::bench
