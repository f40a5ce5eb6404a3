// Results, for every type and layout, and the ways in which real clients order their calls.
#include "samedice/dropout.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <set>
#include <thread>

#include "support.h"

namespace {

struct Placement {
  std::vector<int> dims;
  std::vector<int> strides;
  int origin = 0;  // of element 0 in the allocation
  int span = 1;

  int at(int index) const {
    int place = origin;
    for (auto axis = std::ssize(dims) - 1; axis >= 0; index /= dims[axis--]) {
      place += index % dims[axis] * strides[axis];
    }
    return place;
  }
};

// The axes in any order in memory, some with gaps and some reversed.
Placement random_placement(const std::vector<int>& dims, std::mt19937& random) {
  Placement placement{dims, dims};
  std::vector<int> order(dims.size());
  std::iota(order.rbegin(), order.rend(), 0);
  const bool plain = random() % 4 == 0;
  if (!plain) std::shuffle(order.begin(), order.end(), random);
  for (const int axis : order) {
    const int stride = placement.span + (!plain && random() % 4 == 0 ? 1 : 0);
    const bool reversed = !plain && random() % 4 == 0;
    placement.strides[axis] = reversed ? -stride : stride;
    placement.origin += reversed ? (dims[axis] - 1) * stride : 0;
    placement.span += (dims[axis] - 1) * stride;
  }
  return placement;
}

template <class T>
T stored(float value) {
  if constexpr (std::is_class_v<T>) {
    return T::from(value);
  } else {
    return value;
  }
}

class Layouts : public Dropout {
 protected:
  template <class T>
  void try_random_layouts(cudnnDataType_t type, double tolerance) {
    std::mt19937 random(type);
    for (std::uint64_t call = 0; call < 100; ++call) {
      SCOPED_TRACE(call);
      std::vector<int> dims(2 + random() % 7);
      for (int& size : dims) size = 1 + static_cast<int>(random() % (dims.size() > 4 ? 3 : 9));
      const int size = std::accumulate(dims.begin(), dims.end(), 1, std::multiplies());
      const float p = static_cast<float>(random() % 10) / 10;
      ASSERT_OK(cudnnSetDropoutDescriptor(descriptor, handle, p, nullptr, 0, 0));
      std::vector<std::uint8_t> mask((size + 31) / 32 * 4);
      samedice::dropout_mask({samedice::DType::f32, {size}}, mask,
                             {.p = p, .seed = seed, .offset = call, .mask_padding = 4});
      const std::size_t bytes = call % 3 == 0 ? 0 : mask.size();
      void* space = bytes == 0 ? nullptr : allocate(bytes);

      // Each of the four tensors has its own layout, and may have its own shape.
      for (const auto pass : {cudnnDropoutForward, cudnnDropoutBackward}) {
        const bool in_place = random() % 4 == 0;
        const Placement from = random_placement(dims, random);
        if (random() % 2 == 0) std::shuffle(dims.begin(), dims.end(), random);
        const Placement to = in_place ? from : random_placement(dims, random);
        T* in = static_cast<T*>(allocate(from.span * sizeof(T), 0));
        T* out = in_place ? in : static_cast<T*>(allocate(to.span * sizeof(T), 0));
        std::vector<T> values(from.span);
        std::vector<double> expected(to.span);
        for (int i = 0; i < size; ++i) {
          const auto value = static_cast<float>(1 + random() % 100);
          values[from.at(i)] = stored<T>(value);
          expected[to.at(i)] = (mask[i / 8] >> i % 8 & 1) != 0 ? value / (1 - double{p}) : 0;
        }
        copy_bytes(in, values.data(), from.span * sizeof(T));
        ASSERT_OK(pass(handle, descriptor, tensor(from.dims, from.strides, type), in + from.origin,
                       tensor(to.dims, to.strides, type), out + to.origin, space, bytes));
        values = download<T>(out, to.span);
        for (int i = 0; i < to.span; ++i) {
          using Wide = std::conditional_t<std::is_class_v<T>, float, T>;
          ASSERT_NEAR(static_cast<Wide>(values[i]), expected[i], expected[i] * tolerance);
        }
        ASSERT_TRUE(space == nullptr || download<std::uint8_t>(space, bytes) == mask);
      }
    }
  }
};

// Half a unit in the last place, and as much of a float again for the rounded scale.
TEST_F(Layouts, Float) { try_random_layouts<float>(CUDNN_DATA_FLOAT, 0x1p-23); }
TEST_F(Layouts, Double) { try_random_layouts<double>(CUDNN_DATA_DOUBLE, 0x1p-51); }
TEST_F(Layouts, Half) { try_random_layouts<samedice::Float16>(CUDNN_DATA_HALF, 0x1p-11 + 0x1p-22); }
TEST_F(Layouts, BFloat16) {
  try_random_layouts<samedice::BFloat16>(CUDNN_DATA_BFLOAT16, 0x1p-8 + 0x1p-22);
}

TEST_F(Dropout, TheMaskFollowsNchwOrderInAnyFormat) {
  cudnnTensorDescriptor_t nhwc = tensor({1, 1}, {1, 1});
  ASSERT_OK(cudnnSetTensor4dDescriptor(nhwc, CUDNN_TENSOR_NHWC, CUDNN_DATA_FLOAT, 2, 3, 4, 4));
  ASSERT_OK(cudnnDropoutForward(handle, descriptor, nhwc, x, nhwc, y, reserve, reserve_bytes));
  const Floats got = values(y), expected = native(0);
  for (int i = 0; i < count; ++i)
    EXPECT_EQ(got[i / 48 * 48 + i % 16 * 3 + i / 16 % 3], expected[i]);
}

TEST_F(Dropout, DroppedValuesAreZeroWhateverTheyWere) {
  x = floats(INFINITY);
  ASSERT_OK(forward(reserve));
  ASSERT_OK(backward(reserve));
  Floats expected = native(0);
  std::replace(expected.begin(), expected.end(), 2.0F, INFINITY);
  EXPECT_EQ(values(y), expected);
  EXPECT_EQ(values(dx), expected);

  ASSERT_OK(cudnnSetDropoutDescriptor(descriptor, handle, 1, nullptr, 0, 0));
  ASSERT_OK(forward(reserve));
  ASSERT_OK(backward(reserve));
  EXPECT_EQ(values(y), Floats(count, 0));
  EXPECT_EQ(values(dx), Floats(count, 0));
}

TEST_F(Dropout, ASeedRepeatsTheSequenceOfMasks) {
  for (int round = 0; round < 2; ++round) {
    for (int call = 0; call < 3; ++call) {
      ASSERT_OK(forward(reserve));
      EXPECT_EQ(values(y), native(call));
    }
    ASSERT_OK(cudnnSetDropoutDescriptor(descriptor, handle, 0.5F, states, states_bytes, seed));
  }
  EXPECT_NE(native(0), native(1));
}

// Checkpoints hold these bytes, so they must never change.
TEST_F(Dropout, TheStatesKeepTheirFormat) {
  ASSERT_OK(forward(reserve));
  EXPECT_EQ(std::string(download<char>(states, states_bytes).data(), states_bytes),
            std::string("SDCE\1\0\0\0\xF0\xDE\xBC\x9A\x78\x56\x34\x12\1\0\0\0\0\0\0\0", 24));
}

TEST_F(Dropout, CuPySeedsAtDropoutZeroThenSetsOnlyTheProbability) {
  packed = tensor({2, 48, 1, 1}, {48, 1, 1, 1});
  ASSERT_OK(cudnnSetDropoutDescriptor(descriptor, handle, 0, states, states_bytes, seed));
  int call = 0;
  for (const float p : {0.25F, 0.75F}) {
    ASSERT_OK(cudnnSetDropoutDescriptor(descriptor, handle, p, nullptr, 0, 0));
    ASSERT_OK(forward(reserve));
    ASSERT_OK(cudnnSetDropoutDescriptor(descriptor, handle, p, nullptr, 0, 0));
    ASSERT_OK(backward(reserve));
    EXPECT_EQ(values(y), native(call++, p));
    EXPECT_EQ(values(dx), values(y));
  }
  float p = 0;
  void* attached = nullptr;
  unsigned long long given = 0;
  ASSERT_OK(cudnnGetDropoutDescriptor(descriptor, handle, &p, &attached, &given));
  EXPECT_EQ(p, 0.75F);
  EXPECT_EQ(attached, states);
  EXPECT_EQ(given, seed);
}

TEST_F(Dropout, MxnetAndCudaJlShareStatesBetweenDescriptors) {
  packed = tensor({1, 1, 1, count}, {count, count, count, 1});
  EXPECT_EQ(reserve_bytes, std::size_t{count / 8});
  cudnnDropoutDescriptor_t other = new_descriptor();
  for (int call = 0; call < 4; ++call) {
    const float p = call % 2 == 0 ? 0.5F : 0.25F;
    cudnnDropoutDescriptor_t with = call % 2 == 0 ? descriptor : other;
    ASSERT_OK(cudnnRestoreDropoutDescriptor(with, handle, p, states, states_bytes, 0));
    ASSERT_OK(forward(reserve, with));
    EXPECT_EQ(values(y), native(call, p));
  }
}

TEST_F(Dropout, PyTorchRestoresACopyOfTheStates) {
  ASSERT_OK(forward(reserve));
  void* copy = allocate(states_bytes);
  cudnnDropoutDescriptor_t restored = new_descriptor();
  ASSERT_OK(cudnnSetDropoutDescriptor(restored, handle, 0, nullptr, 0, 0));
  ASSERT_OK(cudnnRestoreDropoutDescriptor(restored, handle, 0.5F, copy, states_bytes, 0));
  EXPECT_EQ(download<std::uint8_t>(copy, 1)[0], 0xAB);
  ASSERT_OK(cudaMemcpy(copy, states, states_bytes, cudaMemcpyDeviceToDevice));
  ASSERT_OK(release(states));
  ASSERT_OK(forward(reserve, restored));
  EXPECT_EQ(values(y), native(1));
}

TEST_F(Dropout, Caffe2ReseedsAndUsesItsOwnDescriptorForBackward) {
  packed = tensor({count, 1, 1, 1}, {1, 1, 1, 1});
  auto* both = static_cast<char*>(allocate(128 + states_bytes));
  ASSERT_OK(cudnnSetDropoutDescriptor(descriptor, handle, 0.5F, both + 128, states_bytes, seed));
  ASSERT_OK(forward(both));
  cudnnDropoutDescriptor_t other = new_descriptor();
  ASSERT_OK(cudnnSetDropoutDescriptor(other, handle, 0.5F, both + 128, states_bytes, 7));
  ASSERT_OK(backward(both, other));
  EXPECT_EQ(values(dx), native(0));
}

TEST_F(Dropout, SingaReadsTheMaskBitByBit) {
  packed = tensor({1, 1, 1, 8}, {8, 8, 8, 1});
  ASSERT_OK(forward(reserve));
  const Bytes bytes = download<std::uint8_t>(reserve, 5);
  for (int i = 0; i < 8; ++i) EXPECT_EQ(values(y)[i], 2 * (bytes[0] >> i & 1));
  EXPECT_EQ(bytes[3], 0);
  EXPECT_EQ(bytes[4], 0xAB);
}

TEST_F(Dropout, EachLaunchOfAGraphDrawsTheNextMask) {
  cudaStream_t stream = nullptr;
  cudaStream_t attached = nullptr;
  ASSERT_OK(cudaStreamCreate(&stream));
  ASSERT_OK(cudnnSetStream(handle, stream));
  ASSERT_OK(cudnnGetStream(handle, &attached));
  EXPECT_EQ(attached, stream);
  for (void* space : {reserve, static_cast<void*>(nullptr)}) {
    cudnnDropoutDescriptor_t brief = nullptr;
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t exec = nullptr;
    y = floats(-1);
    ASSERT_OK(cudnnCreateDropoutDescriptor(&brief));
    ASSERT_OK(cudnnRestoreDropoutDescriptor(brief, handle, 0.5F, states, states_bytes, 0));
    ASSERT_OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    ASSERT_OK(forward(space, brief));
    const bool with_backward = space != nullptr || !on_gpu;
    if (with_backward) {
      ASSERT_OK(backward(space, brief));
    }
    ASSERT_OK(cudaStreamEndCapture(stream, &graph));
    ASSERT_OK(cudaGraphInstantiate(&exec, graph, 0));
    ASSERT_OK(cudnnDestroyDropoutDescriptor(brief));
    EXPECT_EQ(values(y), Floats(count, -1));

    ASSERT_OK(cudnnSetDropoutDescriptor(descriptor, handle, 0.5F, states, states_bytes, seed));
    for (int launch = 0; launch < 3; ++launch) {
      ASSERT_OK(cudaGraphLaunch(exec, stream));
      EXPECT_EQ(values(y), native(launch));
      EXPECT_TRUE(!with_backward || values(dx) == values(y));
    }
#ifdef SAMEDICE_CUDA_STAND_IN
    ASSERT_OK(release(y));
    EXPECT_TRUE(refused(cudaGraphLaunch(exec, stream), "y points to memory that has been freed",
                        cudaErrorLaunchFailure));
#endif
    ASSERT_OK(cudaGraphExecDestroy(exec));
    ASSERT_OK(cudaGraphDestroy(graph));
  }
  ASSERT_OK(cudaStreamDestroy(stream));
}

TEST_F(Dropout, ThreadsThatShareStatesEachGetTheirOwnMasks) {
  constexpr int calls = 200;
  float* outputs = floats(-1, calls * count);
  std::vector<std::thread> threads(4);
  for (int first = 0; first < 4; ++first) {
    threads[first] = std::thread([&, first] {
      for (int call = first; call < calls; call += 4) {
        EXPECT_OK(cudnnDropoutForward(handle, descriptor, packed, x, packed, outputs + call * count,
                                      nullptr, 0));
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  std::set<Floats> drawn;
  for (int call = 0; call < calls; ++call) drawn.insert(values(outputs + call * count));
  for (int call = 0; call < calls; ++call) EXPECT_TRUE(drawn.contains(native(call)));
}

}  // namespace
