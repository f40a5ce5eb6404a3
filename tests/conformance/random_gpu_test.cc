// Dropout and the distributions where a GPU differs from the CPU: state and probabilities that the
// host cannot read, and tensors too large to stage.
#include <cmath>

#include "conformance/device_memory.h"
#include "conformance/on_dropout.h"
#include "conformance/on_random.h"
#include "support/expect.h"
#include "support/tensor.h"

namespace samedice::test {
namespace {

SAMEDICE_CONFORMANCE_SUITE(RandomOnGpu);

using Bytes = std::vector<std::uint8_t>;

void upload(void* to, const void* from, std::size_t bytes) {
  must(cudaMemcpy(to, from, bytes, cudaMemcpyHostToDevice));
  must(cudaDeviceSynchronize());
}

Bytes download(const void* from, std::int64_t count) {
  Bytes bytes(count);
  must(cudaDeviceSynchronize());
  must(cudaMemcpy(bytes.data(), from, bytes.size(), cudaMemcpyDeviceToHost));
  return bytes;
}

bool all_bits_set(const Tensor& tensor, std::int64_t i) {
  const DType dtype = tensor.layout().dtype;
  if (is_floating(dtype)) return std::isnan(tensor.at(i));
  return tensor.at(i) == (dtype == DType::u8 ? 255 : dtype == DType::u32 ? 0xFFFFFFFF : -1.0);
}

TEST_P(RandomOnGpu, EachLaunchOfAGraphReadsTheStateAgain) {
  for (const char* name : {"portable", "cuda-1x256"}) {
    for (const std::int64_t count : {3000, 3001}) {
      // Three tensors and a mask, one after another.
      const auto calls = [&](void* memory, const RandomOptions& options) {
        auto* const first = static_cast<float*>(memory);
        const auto tensor = [&](std::int64_t k) { return View(first + 3008 * k, {count}); };
        rand(tensor(0), options);
        bernoulli(tensor(1), tensor(0), options);
        dropout(tensor(0), tensor(2), {static_cast<std::uint8_t*>(tensor(3).data), 384},
                {.seed = options.seed,
                 .offset = options.offset,
                 .profile = options.profile,
                 .cuda = options.cuda});
      };
      const Bytes blank(4 * 3008 * sizeof(float));
      const DeviceMemory state = device_memory(16), memory = device_memory(std::ssize(blank));
      upload(memory.get(), blank.data(), blank.size());
      const Profile profile = Profile::named(name);
      const Captured graph([&](cudaStream_t stream) {
        const auto* on_device = reinterpret_cast<const std::uint64_t*>(state.get());
        calls(memory.get(), {.seed = 99,
                             .offset = 8,
                             .profile = profile,
                             .cuda = Cuda{.stream = stream, .random_state = on_device}});
      });
      using State = std::array<std::uint64_t, 2>;
      for (const State& now : {State{1, 0}, State{1, 4}, State{~0ull, (1ull << 34) - 8}}) {
        upload(state.get(), now.data(), sizeof now);
        graph.launch();
        Bytes want = blank;
        calls(want.data(), {.seed = now[0], .offset = 8 + now[1], .profile = profile});
        EXPECT_TRUE(download(memory.get(), std::ssize(want)) == want) << name << " " << now[1];
      }
    }
  }
}

TEST_P(RandomOnGpu, AReplayFromAnOffsetInsideABlockGivesNoNumbers) {
  const std::uint64_t state[2] = {1, 6};
  for (const char* name : {"portable", "h100"}) {
    for (const std::int64_t count : {64, 65}) {
      const Profile profile = Profile::named(name);
      const Cuda cuda{.random_state = state};
      Tensor half(DType::f32, {count}), dropped = half, drawn = half, tried(DType::u8, {count});
      half.fill([](auto) { return 0.5; });
      on::dropout(half.view(), dropped.view(), {.profile = profile, .cuda = cuda});
      on::rand(drawn.view(), {.profile = profile, .cuda = cuda});
      on::bernoulli(tried.view(), half.view(), {.profile = profile, .cuda = cuda});
      for (std::int64_t i = 0; i < count; ++i) {
        for (const Tensor* result : {&dropped, &drawn, &tried}) {
          ASSERT_EQ(all_bits_set(*result, i), profile.family() != Profile::Family::portable);
        }
      }
    }
  }
}

TEST_P(RandomOnGpu, ABadProbabilityGivesNeitherZeroNorOne) {
  for (const char* name : {"portable", "h100"}) {
    for (int type = 0; type <= static_cast<int>(DType::u32); ++type) {
      const Tensor p = Tensor::of(floating_types[type % 4], {6}, {0, 1, -0.5, 1.5, NAN, INFINITY});
      Tensor out = Tensor::of(static_cast<DType>(type), {6}, {7, 7, 7, 7, 7, 7});
      on::bernoulli(out.view(), p.view(), {.profile = Profile::named(name)});
      EXPECT_TRUE(identical({out.at(0), out.at(1)}, {0, 1}));
      for (std::int64_t i = 2; i < 6; ++i) EXPECT_TRUE(all_bits_set(out, i)) << type << " " << i;
    }
  }
}

TEST_P(RandomOnGpu, RowsMoreThanTwoBillionElementsApart) {
  constexpr std::int64_t width = 1200, stride = (std::int64_t{1} << 31) + 16;
  const DeviceMemory memory = device_memory(2 * (stride + width));
  // Packets, and single elements.
  for (const std::int64_t step : {1, 2}) {
    const Dims shape{2, width / step};
    const View far(memory.get(), Layout(DType::bf16, shape, {stride, step}));
    const DeviceMemory gathered = device_memory(2 * far.size());
    randn(far, {.seed = 5, .cuda = Cuda{}});
    dropout(far, far, {.seed = 6, .cuda = Cuda{}});
    dropout(far, View(gathered.get(), Layout(DType::bf16, shape)), {.seed = 7, .cuda = Cuda{}});

    Bytes want(2 * far.size());
    const View near(want.data(), Layout(DType::bf16, shape));
    randn(near, {.seed = 5});
    dropout(near, near, {.seed = 6});
    EXPECT_TRUE(download(memory.get() + 2 * stride, 2) ==
                Bytes(want.begin() + far.size(), want.begin() + far.size() + 2));
    dropout(near, near, {.seed = 7});
    EXPECT_TRUE(download(gathered.get(), std::ssize(want)) == want) << step;
  }
}

// The harness would take minutes over that many elements, so there this only rehearses.
TEST_P(RandomOnGpu, TheEndOfAVeryLongTensorEqualsThatShard) {
  const std::int64_t start = GetParam() == "gpu" ? std::int64_t{1} << 31 : 4096;
  for (const char* name : {"portable", "h100"}) {
    for (const std::int64_t tail : {3000, 3001}) {
      const Dims shape{start + tail};
      const std::int64_t mask_bytes = dropout_mask_bytes(shape);
      const DeviceMemory values = device_memory(2 * shape[0]), mask = device_memory(mask_bytes);
      const View whole(values.get(), Layout(DType::f16, shape));
      const Profile profile = Profile::named(name);
      rand(whole, {.profile = profile, .cuda = Cuda{}});
      dropout(whole, whole, {reinterpret_cast<std::uint8_t*>(mask.get()), std::size_t(mask_bytes)},
              {.profile = profile, .cuda = Cuda{}});

      Bytes want(2 * tail), want_mask(dropout_mask_bytes({tail}));
      const View end(want.data(), Layout(DType::f16, {tail}));
      rand(end, {.profile = profile, .shard = Shard{shape, {start}}});
      dropout(end, end, want_mask, {.profile = profile, .shard = Shard{shape, {start}}});
      EXPECT_TRUE(download(values.get() + 2 * start, 2 * tail) == want) << name;
      EXPECT_TRUE(download(mask.get() + start / 8, std::ssize(want_mask)) == want_mask) << name;
    }
  }
}

// PyTorch halves these tensors: between the rows of a shard, or inside them.
TEST_P(RandomOnGpu, AShardAcrossSeveralReplayedLaunchesHasTheCpusBits) {
  constexpr std::int64_t half = std::int64_t{1} << 29;
  const Dims shape{3, 2, 900};
  Rng rng(1);
  for (const Shard& shard :
       {Shard{{3, 3, 2 * half}, {0, 1, 2 * half - 900}},
        Shard{{4, 2, 2 * half}, {1, 0, half - 401}}, Shard{{4, half / 1024, 1024}, {0, 7, 100}}}) {
    for (const DType dtype : floating_types) {
      const RandomOptions options{
          .seed = 2, .profile = Profile::named("cuda-1x256"), .shard = shard};
      Tensor got = coin(rng) ? Tensor(dtype, shape) : Tensor::any_layout(dtype, shape, rng);
      Tensor want = got;
      on::rand(got.view(), options);
      rand(want.view(), options);
      EXPECT_TRUE(identical(got.values(), want.values()));
      EXPECT_TRUE(got.gaps_untouched());
    }
  }
}

TEST_P(RandomOnGpu, WideRangesInNarrowTypesHaveTheCpusBits) {
  for (const char* name : {"portable", "h100", "v100@2.6"}) {
    const RandomOptions options{.seed = 3, .profile = Profile::named(name)};
    const bool rounds = options.profile.family() != Profile::Family::portable;
    for (const auto& [dtype, bits] : {std::pair(DType::i32, 30),
                                      {DType::u32, 32},
                                      {DType::f64, 50},
                                      {DType::f32, rounds ? 40 : 24},
                                      {DType::bf16, rounds ? 40 : 8}}) {
      Tensor got(dtype, {700}), want = got;
      on::randint(got.view(), 0, std::int64_t{1} << bits, options);
      randint(want.view(), 0, std::int64_t{1} << bits, options);
      EXPECT_TRUE(identical(got.values(), want.values())) << name << " " << name_of(dtype);
    }
  }
}

}  // namespace
}  // namespace samedice::test
