#include "cuda/tuning.h"

#include <cstdlib>
#include <sstream>
#include <string>

#include "samedice/error.h"

namespace samedice::cuda {
namespace {

constexpr const char* variable = "SAMEDICE_CUDA_TUNING";

// Sets `field` if the item is `name` and a power of two in [least, most].
bool read(const std::string& item, const std::string& name, int least, int most, int& field) {
  for (int value = least; value <= most; value *= 2) {
    if (item == name + "=" + std::to_string(value)) return field = value, true;
  }
  return false;
}

}  // namespace

Tuning tuning() {
  // Most programs thus never read the environment while another thread may be changing it.
  static const bool is_tuned = std::getenv(variable) != nullptr;
  const char* text = is_tuned ? std::getenv(variable) : nullptr;
  Tuning found;
  if (text == nullptr) return found;
  std::istringstream items(text);
  for (std::string item; std::getline(items, item, ',');) {
    if (read(item, "threads", 32, 512, found.threads) ||
        read(item, "tile_kib", 16, 64, found.tile_kib) ||
        read(item, "cluster", 1, 16, found.cluster)) {
      continue;
    }
    throw Error(Error::Kind::value,
                std::string("samedice: ") + variable + " has '" + item +
                    "'; it takes threads=32 to 512, tile_kib=16 to 64 and cluster=1 to 16, each a "
                    "power of two");
  }
  return found;
}

}  // namespace samedice::cuda
