// Fuzzes sequences of cuDNN calls and their state buffers. Handles and addresses stay in their
// pools after they are released, so later calls meet stale ones too.
#include <cuda_runtime_api.h>
#include <cudnn.h>

#include <algorithm>
#include <cstring>

#include "choices.h"
#include "samedice/dropout.h"

namespace samedice::fuzz {
namespace {

constexpr std::size_t states_bytes = 24;

bool ok(cudnnStatus_t status) {
  require(CUDNN_STATUS_CATEGORY(status) != CUDNN_STATUS_INTERNAL_ERROR,
          "bad input is not an internal error");
  return status == CUDNN_STATUS_SUCCESS;
}

class Program {
 public:
  explicit Program(const Choices& choices) : choose_(choices) {}

  void run() {
    cudnnCreate(&handles_.emplace_back());
    cudnnCreateDropoutDescriptor(&dropouts_.emplace_back());
    configure();
    for (int step = 0; step < 40 && !choose_.exhausted(); ++step) {
      (this->*choose_.among({&Program::new_pass, &Program::new_pass, &Program::pass, &Program::pass,
                             &Program::configure, &Program::edit_states, &Program::describe,
                             &Program::graphs, &Program::graphs, &Program::release}))();
    }
    for (const auto each : tensors_) cudnnDestroyTensorDescriptor(each);
    for (const auto each : dropouts_) cudnnDestroyDropoutDescriptor(each);
    for (const auto each : handles_) cudnnDestroy(each);
    for (const auto each : streams_) {
      cudaStreamEndCapture(each, &graphs_.emplace_back());
      cudaStreamDestroy(each);
    }
    for (const auto each : graphs_) cudaGraphDestroy(each);
    for (const auto each : executables_) cudaGraphExecDestroy(each);
    for (const auto each : events_) cudaEventDestroy(each);
    for (const Block& each : blocks_) {
      require(!each.live || cudaFree(each.data) == cudaSuccess, "live memory can be freed");
    }
  }

 private:
  struct Block {
    char* data;
    std::size_t bytes;
    bool live;
  };
  struct Tensor {
    cudnnTensorDescriptor_t descriptor;
    char* data;
  };
  struct Pass {
    Tensor in, out;
    char* reserve;
    std::size_t reserve_bytes;
  };

  char* allocate(std::size_t bytes) {
    if (choose_.rarely()) return address();
    if (choose_.rarely()) bytes = choose_.coin() ? bytes / 2 : ~std::size_t{0} - choose_.below(256);
    void* data = nullptr;
    if (cudaMalloc(&data, bytes) != cudaSuccess || data == nullptr) return nullptr;
    std::memset(data, 0x3c, bytes);
    return blocks_.emplace_back(Block{static_cast<char*>(data), bytes, true}).data;
  }

  char* address() {
    const Block block = choose_.recent(blocks_);
    const bool inside = block.bytes > 0 && choose_.sometimes();
    return block.data + (inside ? choose_.below(static_cast<std::int64_t>(block.bytes)) : 0);
  }

  std::string snapshot() const {
    std::string all;
    for (const Block& block : blocks_) {
      if (block.live) all.append(block.data, block.bytes);
    }
    return all;
  }

  Tensor tensor(cudnnDataType_t type, const std::vector<std::int64_t>& shape, bool is_input) {
    const std::vector<std::int64_t> steps = choose_.strides(shape, is_input && choose_.sometimes());
    std::vector<int> sizes(shape.begin(), shape.end());
    std::vector<int> strides(steps.begin(), steps.end());
    const int rank = static_cast<int>(sizes.size());
    if (choose_.rarely()) {
      (choose_.coin() ? sizes : strides)[choose_.below(rank)] = static_cast<int>(choose_.wild());
    }
    const int element = type == CUDNN_DATA_DOUBLE ? 8 : type == CUDNN_DATA_FLOAT ? 4 : 2;
    type = choose_.rarely() ? static_cast<cudnnDataType_t>(choose_.below(24)) : type;
    cudnnCreateTensorDescriptor(&tensors_.emplace_back());
    const cudnnTensorDescriptor_t made = tensors_.back();
    const auto format = choose_.mostly(static_cast<cudnnTensorFormat_t>(choose_.below(2)));
    const bool packed = choose_.coin();
    const int* n = sizes.data();
    const int* s = strides.data();
    if (rank == 4) {
      ok(packed ? cudnnSetTensor4dDescriptor(made, format, type, n[0], n[1], n[2], n[3])
                : cudnnSetTensor4dDescriptorEx(made, type, n[0], n[1], n[2], n[3], s[0], s[1], s[2],
                                               s[3]));
    } else {
      ok(packed ? cudnnSetTensorNdDescriptorEx(made, format, type, rank, n)
                : cudnnSetTensorNdDescriptor(made, type, rank, n, s));
    }
    const Reach reach(shape, steps);
    char* data = allocate(reach.count * element);
    // An address outside every block would be taken for host memory, which has no bounds.
    const bool whole = !blocks_.empty() && data == blocks_.back().data &&
                       blocks_.back().bytes == static_cast<std::size_t>(reach.count * element);
    return {made, whole && !packed ? data - reach.lowest * element : data};
  }

  void new_pass() {
    const auto type =
        choose_.among({CUDNN_DATA_FLOAT, CUDNN_DATA_HALF, CUDNN_DATA_BFLOAT16, CUDNN_DATA_DOUBLE});
    auto shape = choose_.sizes(choose_.among({4, 4, 4, 3, 2, 5, 8, 1, 9}), 300);
    Pass made{};
    made.in = tensor(type, shape, true);
    if (choose_.sometimes()) std::ranges::reverse(shape);
    made.out = choose_.sometimes() ? made.in : tensor(type, shape, false);
    if (!choose_.sometimes()) {
      ok(cudnnDropoutGetReserveSpaceSize(made.in.descriptor, &made.reserve_bytes));
      made.reserve = allocate(made.reserve_bytes);
    }
    passes_.push_back(made);
    pass();
  }

  void pass() {
    Pass a = choose_.recent(passes_);
    if (choose_.rarely()) a.out.data = address();
    if (choose_.rarely()) a.out.descriptor = choose_.recent(tensors_);
    const bool forward = !choose_.coin();
    const cudnnHandle_t handle = choose_.recent(handles_);
    const cudnnDropoutDescriptor_t dropout = choose_.recent(dropouts_);
    const std::string before = snapshot();
    if (!ok((forward ? cudnnDropoutForward : cudnnDropoutBackward)(
            handle, dropout, a.in.descriptor, a.in.data, a.out.descriptor, a.out.data, a.reserve,
            choose_.mostly(a.reserve_bytes)))) {
      return require(snapshot() == before, "a call that fails writes nothing");
    }
    cudaStream_t stream = nullptr;
    cudaStreamCaptureStatus capture{};
    cudnnGetStream(handle, &stream);
    cudaStreamIsCapturing(stream, &capture);
    if (capture != cudaStreamCaptureStatusNone) {
      return require(snapshot() == before, "a captured call writes nothing");
    }
    if (forward && a.reserve != nullptr) check_mask(handle, dropout, a);
  }

  static void check_mask(cudnnHandle_t handle, cudnnDropoutDescriptor_t dropout, const Pass& a) {
    float p = 0;
    void* states = nullptr;
    unsigned long long seed = 0;
    cudnnGetDropoutDescriptor(dropout, handle, &p, &states, &seed);
    std::uint64_t words[3];
    std::memcpy(words, states, states_bytes);
    cudnnDataType_t type{};
    int rank = 0;
    int sizes[8];
    int strides[8];
    cudnnGetTensorNdDescriptor(a.in.descriptor, 8, &type, &rank, sizes, strides);
    std::int64_t count = 1;
    for (int axis = 0; axis < rank; ++axis) count *= sizes[axis];
    std::vector<std::uint8_t> mask((count + 31) / 32 * 4);
    dropout_mask({DType::f32, {count}}, mask,
                 {.p = p, .seed = words[1], .offset = words[2] - 1, .mask_padding = 4});
    require(std::memcmp(mask.data(), a.reserve, mask.size()) == 0,
            "Forward draws the portable mask of its states");
  }

  void configure() {
    if (choose_.sometimes()) cudnnCreateDropoutDescriptor(&dropouts_.emplace_back());
    char* states = choose_.sometimes() ? choose_.recent(states_)
                                       : states_.emplace_back(allocate(states_bytes));
    const auto p = static_cast<float>(choose_.probability());
    const std::size_t bytes = choose_.mostly(states_bytes);
    const cudnnHandle_t handle = choose_.recent(handles_);
    const auto set =
        choose_.sometimes() ? cudnnRestoreDropoutDescriptor : cudnnSetDropoutDescriptor;
    ok(set(choose_.recent(dropouts_), handle, p, states, bytes, 7));
  }

  void edit_states() {
    char* states = choose_.recent(states_);
    const std::uint64_t words[] = {choose_.mostly<std::uint64_t>(0x145434453), choose_.bytes(8),
                                   choose_.sometimes() ? ~std::uint64_t{0} : choose_.bytes(8)};
    if (choose_.coin()) {
      cudaMemcpy(states, words, choose_.below(states_bytes + 1), cudaMemcpyHostToDevice);
    } else {
      char* from = choose_.recent(states_);
      const std::size_t bytes = choose_.mostly(states_bytes);
      cudaMemcpyAsync(states, from, bytes, cudaMemcpyDeviceToDevice, choose_.recent(streams_));
    }
  }

  // The setters and getters alone, on numbers that no memory could back.
  void describe() {
    const cudnnTensorDescriptor_t descriptor = choose_.recent(tensors_);
    int n[9];
    int s[9];
    for (int& size : n) size = choose_.sometimes() ? static_cast<int>(choose_.wild()) : 4;
    for (int& stride : s) stride = choose_.coin() ? static_cast<int>(choose_.wild()) : 1;
    auto type = static_cast<cudnnDataType_t>(choose_.below(12));
    const auto format = static_cast<cudnnTensorFormat_t>(choose_.below(4));
    int rank = choose_.below(11) - 1;
    const int form = choose_.below(4);
    if (form == 0) ok(cudnnSetTensorNdDescriptor(descriptor, type, rank, n, s));
    if (form == 1) ok(cudnnSetTensorNdDescriptorEx(descriptor, format, type, rank, n));
    if (form == 2) ok(cudnnSetTensor4dDescriptor(descriptor, format, type, n[0], n[1], n[2], n[3]));
    std::size_t bytes = 0;
    ok(cudnnGetTensorSizeInBytes(descriptor, &bytes));
    ok(cudnnDropoutGetReserveSpaceSize(descriptor, &bytes));
    ok(cudnnGetTensor4dDescriptor(descriptor, &type, n, n + 1, n + 2, n + 3, s, s + 1, s + 2,
                                  s + 3));
    std::vector<int> room(std::max(rank, 1));
    ok(cudnnGetTensorNdDescriptor(descriptor, rank, &type, &rank, room.data(), room.data()));
    std::vector<char> message(choose_.below(40));
    cudnnGetLastErrorString(message.data(), message.size());
  }

  void graphs() {
    cudaStream_t stream = choose_.recent(streams_);
    const int form = choose_.below(8);
    if (form <= 1) {
      cudaStreamCreate(&streams_.emplace_back());
      ok(cudnnSetStream(choose_.recent(handles_), streams_.back()));
      stream = streams_.back();
    }
    if (form == 1 || form == 2) cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    if (form == 3 && cudaStreamEndCapture(stream, &graphs_.emplace_back()) == cudaSuccess) {
      cudaGraphInstantiate(&executables_.emplace_back(), choose_.recent(graphs_));
    }
    if (form == 3 || form == 4) cudaGraphLaunch(choose_.recent(executables_), stream);
    if (form == 5 && cudaEventCreate(&events_.emplace_back()) == cudaSuccess) {
      cudaEventRecord(events_.back(), stream);
    }
    if (form == 6) cudaStreamWaitEvent(stream, choose_.recent(events_));
    if (form == 7) cudaMemsetAsync(address(), 0, choose_.below(30), stream);
  }

  void release() {
    const int form = choose_.below(12);
    if (form == 0) ok(cudnnDestroyTensorDescriptor(choose_.recent(tensors_)));
    if (form == 1) ok(cudnnDestroyDropoutDescriptor(choose_.recent(dropouts_)));
    if (form == 2 && ok(cudnnDestroy(choose_.recent(handles_))) && !choose_.sometimes()) {
      cudnnCreate(&handles_.emplace_back());
    }
    if (form == 3) cudaStreamDestroy(choose_.recent(streams_));
    if (form == 4) cudaGraphDestroy(choose_.recent(graphs_));
    if (form == 5) cudaGraphExecDestroy(choose_.recent(executables_));
    if (form == 6) cudaEventDestroy(choose_.recent(events_));
    if (form < 7) return;
    char* data = choose_.coin() ? address() : choose_.recent(states_);
    if (cudaFree(data) != cudaSuccess) return;
    for (Block& block : blocks_) block.live = block.live && block.data != data;
  }

  Choices choose_;
  std::vector<Block> blocks_;
  std::vector<char*> states_;
  std::vector<Pass> passes_;
  std::vector<cudnnHandle_t> handles_;
  std::vector<cudnnTensorDescriptor_t> tensors_;
  std::vector<cudnnDropoutDescriptor_t> dropouts_;
  std::vector<cudaStream_t> streams_;
  std::vector<cudaEvent_t> events_;
  std::vector<cudaGraph_t> graphs_;
  std::vector<cudaGraphExec_t> executables_;
};

}  // namespace
}  // namespace samedice::fuzz

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  samedice::fuzz::Program({data, size}).run();
  return 0;
}
