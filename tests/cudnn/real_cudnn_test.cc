// Makes the same calls on this layer and on NVIDIA's cuDNN, which answers descriptor and size
// calls without a GPU. Both live in this one process.
#include <dlfcn.h>

#include <array>
#include <random>

#include "support.h"

namespace {

void* real_cudnn() {
  static void* const library = dlopen(SAMEDICE_REAL_CUDNN, RTLD_NOW | RTLD_LOCAL);
  return library;
}

template <class Function>
Function* pick(bool real, const char* name, Function* ours) {
  return real ? reinterpret_cast<Function*>(dlsym(real_cudnn(), name)) : ours;
}
#define CALL(name) pick(real, #name, name)

class RealCudnn : public testing::Test {
  void SetUp() override {
    if (real_cudnn() == nullptr) GTEST_SKIP() << "NVIDIA's cuDNN is not installed";
    const std::size_t version = pick(true, "cudnnGetVersion", cudnnGetVersion)();
    if (version / 10000 != CUDNN_MAJOR) GTEST_SKIP() << "the installed cuDNN is " << version;
    ASSERT_NE(pick(true, "cudnnCreate", cudnnCreate), cudnnCreate);
  }
};

struct Setting {
  int setter;  // 4d, 4dEx, Nd, NdEx, or none
  cudnnTensorFormat_t format;
  cudnnDataType_t type;
  int rank;
  std::array<int, 9> dims;
  std::array<int, 9> strides;
};

using Answers = std::vector<std::int64_t>;

// The setter's status and, if it succeeded, all that can be read back.
Answers answers(bool real, const Setting& setting) {
  const auto& [setter, format, type, rank, d, s] = setting;
  cudnnTensorDescriptor_t tensor = nullptr;
  int status = CALL(cudnnCreateTensorDescriptor)(&tensor);
  if (setter == 0) {
    status = CALL(cudnnSetTensor4dDescriptor)(tensor, format, type, d[0], d[1], d[2], d[3]);
  } else if (setter == 1) {
    status = CALL(cudnnSetTensor4dDescriptorEx)(tensor, type, d[0], d[1], d[2], d[3], s[0], s[1],
                                                s[2], s[3]);
  } else if (setter == 2) {
    status = CALL(cudnnSetTensorNdDescriptor)(tensor, type, rank, d.data(), s.data());
  } else if (setter == 3) {
    status = CALL(cudnnSetTensorNdDescriptorEx)(tensor, format, type, rank, d.data());
  }
  Answers all{status};
  if (status == 0) {
    std::array<int, 25> out{};
    int* o = out.data();
    cudnnDataType_t read_type{};
    std::size_t size = 0;
    std::size_t reserve = 0;
    all.push_back(
        CALL(cudnnGetTensorNdDescriptor)(tensor, 3 + d[0] % 6, &read_type, o, o + 1, o + 9));
    all.push_back(CALL(cudnnGetTensor4dDescriptor)(tensor, &read_type, o + 17, o + 18, o + 19,
                                                   o + 20, o + 21, o + 22, o + 23, o + 24));
    all.push_back(CALL(cudnnGetTensorSizeInBytes)(tensor, &size));
    all.push_back(CALL(cudnnDropoutGetReserveSpaceSize)(tensor, &reserve));
    all.insert(all.end(), {read_type, std::int64_t(size), std::int64_t(reserve)});
    all.insert(all.end(), out.begin(), out.end());
  }
  all.push_back(CALL(cudnnDestroyTensorDescriptor)(tensor));
  return all;
}

void compare(const Setting& setting) {
  ASSERT_EQ(answers(false, setting), answers(true, setting))
      << "setter " << setting.setter << ", format " << setting.format << ", type " << setting.type
      << ", rank " << setting.rank << ", dimensions " << testing::PrintToString(setting.dims)
      << ", strides " << testing::PrintToString(setting.strides);
}

TEST_F(RealCudnn, RandomDescriptors) {
  std::mt19937 random(1);
  const auto between = [&](int low, int high) {
    return std::uniform_int_distribution(low, high)(random);
  };
  for (int trial = 0; trial < 5000; ++trial) {
    Setting setting{between(0, 4),
                    static_cast<cudnnTensorFormat_t>(between(0, 3)),
                    static_cast<cudnnDataType_t>(between(-1, 10)),
                    between(1, 9),
                    {},
                    {}};
    for (int& size : setting.dims) size = between(0, 40) == 0 ? between(-1, 0) : between(1, 8);
    for (int& stride : setting.strides) stride = between(-10, 40);
    if (between(0, 4) == 0) setting.dims[1] = 32;
    // Two slips in cuDNN's NdEx that this layer does not copy: unset strides for NHWC at rank 2,
    // and NCHW_VECT_C accepted for types that are not vectors.
    const bool vector = setting.type == CUDNN_DATA_INT8x4 || setting.type == CUDNN_DATA_UINT8x4 ||
                        setting.type == CUDNN_DATA_INT8x32;
    if (setting.setter == 3 && ((setting.format == CUDNN_TENSOR_NHWC && setting.rank == 2) ||
                                (setting.format == CUDNN_TENSOR_NCHW_VECT_C && !vector))) {
      continue;
    }
    ASSERT_NO_FATAL_FAILURE(compare(setting));
  }
}

TEST_F(RealCudnn, SizesAroundTheLimit) {
  using Four = std::array<int, 9>;
  for (const Four& dims :
       {Four{1, 1, 1, INT32_MAX}, Four{1, 1, 1, 1000001}, Four{1, 65536, 32768, 1},
        Four{2, 65536, 65536, 1}, Four{3, 65536, 65537, 1}, Four{65536, 65536, 1, 1},
        Four{2, 2, 1, 1}, Four{3, 2, 1, 1}}) {
    for (const cudnnTensorFormat_t format : {CUDNN_TENSOR_NCHW, CUDNN_TENSOR_NHWC}) {
      compare({0, format, CUDNN_DATA_HALF, 4, dims, {}});
    }
    for (const int stride : {1, 1 << 30, -(1 << 30), INT32_MAX - 1}) {
      compare({2, CUDNN_TENSOR_NCHW, CUDNN_DATA_DOUBLE, 4, dims, {stride, 1, 1, 1}});
    }
  }
}

TEST_F(RealCudnn, NullHandles) {
  const auto statuses = [](bool real) {
    cudnnDropoutDescriptor_t descriptor = nullptr;
    std::size_t size = 0;
    float p = 0;
    void* states = nullptr;
    unsigned long long seed = 0;
    return Answers{
        CALL(cudnnCreateDropoutDescriptor)(nullptr),
        CALL(cudnnCreateTensorDescriptor)(nullptr),
        CALL(cudnnCreateDropoutDescriptor)(&descriptor),
        CALL(cudnnDropoutGetStatesSize)(nullptr, &size),
        CALL(cudnnDropoutGetReserveSpaceSize)(nullptr, &size),
        CALL(cudnnSetDropoutDescriptor)(descriptor, nullptr, 0.5F, nullptr, 0, 0),
        CALL(cudnnRestoreDropoutDescriptor)(descriptor, nullptr, 0.5F, nullptr, 0, 0),
        CALL(cudnnGetDropoutDescriptor)(descriptor, nullptr, &p, &states, &seed),
        CALL(cudnnDropoutForward)(nullptr, descriptor, nullptr, &p, nullptr, &p, nullptr, 0),
        CALL(cudnnDropoutBackward)(nullptr, descriptor, nullptr, &p, nullptr, &p, nullptr, 0),
        CALL(cudnnSetStream)(nullptr, nullptr),
        CALL(cudnnDestroyDropoutDescriptor)(descriptor),
        CALL(cudnnDestroyDropoutDescriptor)(nullptr),
        CALL(cudnnDestroyTensorDescriptor)(nullptr),
        CALL(cudnnDestroy)(nullptr)};
  };
  EXPECT_EQ(statuses(false), statuses(true));
}

TEST_F(RealCudnn, StatusNames) {
  const std::string unknown = "CUDNN_UNKNOWN_STATUS";
  const bool same_release = pick(true, "cudnnGetVersion", cudnnGetVersion)() == cudnnGetVersion();
  for (int number = -1; number < 6000; ++number) {
    const auto status = static_cast<cudnnStatus_t>(number);
    const char* ours = cudnnGetErrorString(status);
    const char* theirs = pick(true, "cudnnGetErrorString", cudnnGetErrorString)(status);
    // Releases add statuses.
    if (!same_release && (ours == unknown || theirs == unknown)) continue;
    EXPECT_STREQ(ours, theirs) << number;
  }
}

}  // namespace
