// The back end of a build without nvcc.
#include "cuda/back_end.h"
#include "cuda/device.h"

namespace samedice::cuda {
namespace {

// For the linker: an operator's checks have already refused the call.
[[noreturn]] void refuse() { throw Error(Error::Kind::device, devices().why_none); }

}  // namespace

bool is_built() { return false; }
CudaDevices devices() {
  return {0, "this build of samedice has no CUDA back end; build it again with nvcc on the PATH"};
}

Device::Device(const Cuda&) { refuse(); }
Device::~Device() { static_cast<void>(switched_); }  // or clang calls the field unused
std::string_view Device::out_of_reach(const void*) const { refuse(); }

void copy(const ConstView&, const View&, const Cuda&) { refuse(); }
void fill(const void*, const View&, const Cuda&) { refuse(); }
void philox(const plan::Philox&, const Cuda&) { refuse(); }
void random(const plan::Random&, const Cuda&) { refuse(); }
void multinomial(const plan::Multinomial&, const Cuda&) { refuse(); }
void randperm(const plan::Randperm&, const Cuda&) { refuse(); }
void variates(const plan::Variates&, const Cuda&) { refuse(); }
void add_to_offset(std::uint64_t*, std::uint64_t, const Cuda&) { refuse(); }
void dropout(const plan::Dropout&, const Cuda&) { refuse(); }
void softmax_dropout(const plan::SoftmaxDropout&, const Cuda&) { refuse(); }
void fused_attention_mask(const plan::FusedAttentionMask&, const Cuda&) { refuse(); }
void cross_entropy(const plan::CrossEntropy&, const Mean&, const Cuda&) { refuse(); }
void cross_entropy_totals(const plan::Softmax&, TargetTotals*, const Cuda&) { refuse(); }
void token_stats(const plan::TokenStats&, const Cuda&) { refuse(); }
void divergence(const plan::Divergence&, const Cuda&) { refuse(); }
void walk_linear(const plan::Linear&, const plan::ChunkVisitor&, const LinearWorkspace&,
                 const Cuda&) {
  refuse();
}

}  // namespace samedice::cuda
