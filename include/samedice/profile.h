// A profile says which Philox word belongs to which element.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "samedice/export.h"
#include "samedice/view.h"

namespace samedice {

class SAMEDICE_API Profile {
 public:
  enum class Family {
    portable,  // depends on seed, offset and an element's position alone
    cuda,      // what PyTorch draws on one model of GPU
    ascend,    // what aclnnDropoutV3 is inferred to draw
  };
  // The PyTorch releases in which a GPU's numbers changed. A name without a version is torch_2_7.
  enum class Era { torch_1_0, torch_1_5, torch_2_7, torch_2_16 };

  // "portable".
  Profile() = default;

  // One of names(), in any case, or a device's full name ("NVIDIA H100 80GB HBM3"), or
  // "cuda-132x2048". A GPU may be followed by a PyTorch version: "a100@2.6".
  static Profile named(std::string_view name);
  static Profile cuda(std::int64_t sm_count, std::int64_t threads_per_sm,
                      std::string_view torch_version = "2.11");
  static std::vector<std::string> names();
  // The compute capability, such as 90, of the GPU that named() takes this for; 0 if not known.
  static int capability_of(std::string_view name);

  // A name that named() turns back into this profile.
  std::string name() const;
  Family family() const { return family_; }
  int rounds() const { return rounds_; }
  // These three mean nothing for the portable family.
  int sm_count() const { return sm_count_; }
  int threads_per_sm() const { return threads_per_sm_; }
  Era era() const { return era_; }

  friend bool operator==(const Profile&, const Profile&) = default;

 private:
  Family family_ = Family::portable;
  int rounds_ = 10;
  int sm_count_ = 0;
  int threads_per_sm_ = 0;
  Era era_ = Era::torch_2_7;
};

// Says that a tensor is the block, starting at `origin`, of a contiguous one of `global_shape`.
// It then gets the numbers that the whole tensor would have there.
struct Shard {
  Dims global_shape;
  Dims origin;
};

}  // namespace samedice
