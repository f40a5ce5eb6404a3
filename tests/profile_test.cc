#include "samedice/profile.h"

#include "support/expect.h"

namespace samedice::test {
namespace {

TEST(Profiles, NamesRoundTrip) {
  std::vector<std::string> names = Profile::names();
  names.insert(names.end(), {"cuda-7x1024", "h100@2.6", "h100@2.16", "cuda-7x1024@1.0"});
  for (const std::string& name : names) {
    EXPECT_EQ(Profile::named(Profile::named(name).name()), Profile::named(name)) << name;
  }
}

TEST(Profiles, DevicesAreKnownByTheNamesTheyReport) {
  const std::pair<const char*, Profile> devices[] = {
      {"H100", Profile::cuda(132, 2048)},
      {"NVIDIA H100 80GB HBM3", Profile::cuda(132, 2048)},
      {"NVIDIA H100 PCIe", Profile::cuda(114, 2048)},
      {"NVIDIA A100-PCIE-40GB", Profile::cuda(108, 2048)},
      {"Tesla V100-SXM2-16GB", Profile::cuda(80, 2048)},
      {"Tesla T4", Profile::cuda(40, 1024)},
      {"NVIDIA GeForce RTX 4090", Profile::cuda(128, 1536)},
      {"rtx4080super@2.5.1+cu124", Profile::cuda(80, 1536, "2.6")}};
  for (const auto& [name, profile] : devices) EXPECT_EQ(Profile::named(name), profile) << name;
}

TEST(Profiles, VersionsFallIntoEras) {
  EXPECT_EQ(Profile::cuda(1, 256, "1.4.0").era(), Profile::Era::torch_1_0);
  EXPECT_EQ(Profile::cuda(1, 256, "1.5").era(), Profile::Era::torch_1_5);
  EXPECT_EQ(Profile::cuda(1, 256, "1.13").era(), Profile::Era::torch_1_5);
  EXPECT_EQ(Profile::cuda(1, 256, "2.7").era(), Profile::Era::torch_2_7);
  EXPECT_EQ(Profile::cuda(1, 256, "2.15.1").era(), Profile::Era::torch_2_7);
  EXPECT_EQ(Profile::cuda(1, 256, "2.16.0+cu130").era(), Profile::Era::torch_2_16);
  EXPECT_EQ(Profile::cuda(1, 256, "3.0").era(), Profile::Era::torch_2_16);
}

TEST(Profiles, AnotherDeviceDoesNotPassForAKnownOne) {
  const auto value = Error::Kind::value;
  for (const char* name : {"", "h1000", "RTX 3090 Ti", "RTX 4090 Laptop GPU", "H100 NVL",
                           "A100 MIG 1g.5gb", "portable@2.6", "cuda-8", "cuda-8x256x"}) {
    EXPECT_TRUE(
        refuses([&] { Profile::named(name); }, value, {"unknown profile", "portable-7", "h100"}))
        << name;
  }
  EXPECT_TRUE(refuses([] { Profile::named("h100@new"); }, value, {"torch_version is 'new'"}));
  EXPECT_TRUE(refuses([] { Profile::cuda(0, 2048); }, value, {"sm_count is 0"}));
  EXPECT_TRUE(refuses([] { Profile::cuda(8, 100); }, value, {"threads_per_sm is 100"}));
}

}  // namespace
}  // namespace samedice::test
