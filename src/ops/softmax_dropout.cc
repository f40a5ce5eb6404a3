#include "samedice/softmax_dropout.h"

#include <algorithm>
#include <cmath>
#include <memory>

#include "cpu/bits.h"
#include "cpu/softmax_dropout.h"
#include "cuda/back_end.h"
#include "math/convert.h"
#include "ops/check.h"
#include "ops/dropout_profile.h"
#include "ops/positions.h"
#include "plan/dtypes.h"

namespace samedice {
namespace {

using Kernel = AttentionKernel;

// What a call draws.
class Draws {
 public:
  Draws(const ops::Check& check, const Layout& scores, const SoftmaxDropoutOptions& options)
      : options_(options), weights_(options.weights_dtype.value_or(scores.dtype), {}) {
    check.layout("scores", scores);
    check.require(scores.rank() >= 2, "scores has shape ", scores.shape,
                  "; it must be [..., queries, keys]");
    check.floating("weights_dtype", weights_.dtype);
    check.require(options.p >= 0 && options.p <= 1, "p is ", options.p, "; it must be in [0, 1]");
    check.require(options.kernel <= Kernel::efficient, "kernel is ",
                  static_cast<int>(options.kernel), "; it must be one of AttentionKernel's values");
    weights_ = Layout(weights_.dtype, scores.shape);
    shard_ = options.shard.value_or(
        Shard{scores.shape, ops::broadcast(nullptr, DType::u8, scores.shape).strides});
    ops::check_shard(check, shard_, scores.shape);
    check.require(shard_.origin[scores.rank() - 1] == 0, "shard has origin ", shard_.origin,
                  "; it must start at key 0");
    const bool fused = options.kernel != Kernel::math;
    ops::check_offset(check, fused ? Profile::cuda(1, 256) : options.profile, options.offset);
    // PyTorch runs no kernel at the two ends, so those are the portable profile's.
    const bool draws = options.p > 0 && options.p < 1;
    is_fused_ = fused && draws;
    dropout_ = {.p = options.p,
                .seed = options.seed,
                .offset = options.offset,
                .profile = draws ? options.profile : Profile(),
                .shard = shard_,
                .check_only = options.check_only,
                .cuda = options.cuda};
  }

  std::int64_t first_query() const { return shard_.origin[weights_.rank() - 2]; }

  bool is_a_gpus() const {
    return is_fused_ || dropout_.profile.family() != Profile::Family::portable;
  }

  std::uint64_t increment() const {
    if (options_.p == 0 || options_.p == 1) {
      return options_.p == 1 && options_.kernel == Kernel::math &&
                     options_.profile.family() == Profile::Family::portable
                 ? 1
                 : 0;
    }
    if (!is_fused_) return ops::dropout_draws(weights_, dropout_).offset_increment;
    if (options_.kernel == Kernel::flash) return 32 * element_count(heads_of(shard_.global_shape));
    return 4 * math::ceil_div<std::uint64_t>(element_count(shard_.global_shape), 4);
  }

  double kept_scale() const {
    const auto p = static_cast<float>(options_.p);
    if (!is_fused_) return ops::dropout_scaling(weights_.dtype, dropout_, ops::Pass::forward).scale;
    if (options_.kernel == Kernel::flash) return 1 / (1 - p);
    return plan::visit_floating(weights_.dtype, [=]<class T>(T) -> double {
      return math::widen(math::narrow<T>(static_cast<float>(1 / (1 - double{p}))));
    });
  }

  void write(std::span<std::uint8_t> bits) const {
    if (!is_fused_) return dropout_mask(weights_, bits, dropout_);
    if (options_.check_only || weights_.size() == 0) return;
    const int last = weights_.rank() - 1;
    const Dims& whole = shard_.global_shape;
    const bool flash = options_.kernel == Kernel::flash;
    const auto p = static_cast<float>(options_.p);
    const std::uint32_t threshold = flash ? static_cast<std::uint32_t>(double{1 - p} * 255)
                                          : math::grid_limit(std::nextafter(p, 2.0f));
    const plan::Positions heads = ops::block_positions(heads_of(whole), heads_of(shard_.origin));
    const plan::FusedAttentionMask plan{
        .block = {{flash, options_.seed, options_.offset, threshold, whole[last - 1], whole[last]},
                  weights_.size() / weights_.shape[last],
                  weights_.shape[last - 1],
                  weights_.shape[last],
                  first_query()},
        .heads = plan::Axes<1>(heads_of(weights_.shape), {&heads.strides}).joined<0>(),
        .first_head = heads.first,
        .bits = bits};
    options_.cuda ? cuda::fused_attention_mask(plan, *options_.cuda)
                  : cpu::fused_attention_mask(plan);
  }

 private:
  static Dims heads_of(const Dims& dims) {
    return dims.without(dims.size() - 1).without(dims.size() - 2);
  }

  const SoftmaxDropoutOptions& options_;
  Layout weights_;
  Shard shard_;
  bool is_fused_;
  DropoutOptions dropout_;
};

void check_rows(const ops::Check& check, std::string_view name, const ConstView& view,
                const Layout& scores) {
  check.input(name, view);
  check.dtype(name, view.dtype, {scores.dtype});
  check.shape(name, view.shape, scores.shape, "the scores'");
  const int last = view.rank() - 1;
  check.require(view.strides[last] == 1 || view.shape[last] <= 1 || view.size() == 0, name,
                " has strides ", view.strides, "; the last must be 1");
}

void run(bool backward, const ConstView& scores, const View& other,
         std::span<const RowSummary> summaries, const SoftmaxDropoutOptions& options) {
  const ops::Check check(backward ? "softmax_dropout_backward" : "softmax_dropout",
                         options.check_only, options.cuda);
  const Draws draws(check, scores, options);
  const std::string_view other_name = backward ? "grad" : "weights";
  check.dtype("scores", scores.dtype, {DType::f32, DType::f64});
  check_rows(check, "scores", scores, scores);
  check_rows(check, other_name, other, scores);
  check.output(other_name, other);
  check.require(std::isfinite(options.scale), "scale is ", options.scale, "; it must be finite");
  if (backward) {
    check.output("scores", scores);
    check.disjoint("grad", other, "scores", scores);
  } else {
    check.in_place_or_disjoint("weights", other, "scores", scores);
  }

  const int last = scores.rank() - 1;
  const Dims row_shape = scores.shape.without(last);
  const std::int64_t rows = element_count(row_shape);
  check.require(std::ssize(summaries) == rows || (summaries.empty() && !backward), "summaries has ",
                summaries.size(), " elements; it must have one for each of the ", rows, " rows");
  const ConstView stored(reinterpret_cast<const double*>(summaries.data()),
                         {std::ssize(summaries), 7});
  check.input("summaries", stored);
  ConstView mask = ops::broadcast(nullptr, DType::u8, scores.shape);
  if (options.mask) {
    check.input("mask", *options.mask);
    check.dtype("mask", options.mask->dtype,
                {DType::u8, DType::f32, DType::f16, DType::bf16, DType::f64});
    mask = check.broadcast_to("mask", *options.mask, scores.shape, "the scores'");
  }
  const auto check_apart = [&](std::string_view name, const ConstView& view) {
    check.disjoint(name, view, "scores", scores);
    check.disjoint(name, view, other_name, other);
    if (options.mask) check.disjoint(name, view, "mask", mask);
  };
  check_apart("summaries", stored);
  if (options.mask) check.disjoint(other_name, other, "mask", mask);
  if (options.mask && backward) check.disjoint("scores", scores, "mask", mask);

  const std::int64_t bytes = options.p > 0 ? dropout_mask_bytes(scores.shape) : 0;
  if (options.check_only || rows == 0) return;
  std::unique_ptr<std::uint8_t[]> own;
  std::uint8_t* bits = nullptr;
  if (options.cuda) {
    const View workspace = check.workspace(*options.cuda, bytes, "dropout_mask_bytes");
    check_apart("cuda.workspace", workspace);
    check.disjoint("cuda.workspace", workspace, "summaries", stored);
    bits = static_cast<std::uint8_t*>(workspace.data);
  } else {
    own = std::make_unique_for_overwrite<std::uint8_t[]>(bytes + cpu::bit_slack);
    std::fill_n(&own[bytes], cpu::bit_slack, 0);
    bits = own.get();
  }
  if (bytes > 0) draws.write({bits, static_cast<std::size_t>(bytes)});

  const Dims strides[3] = {scores.strides.without(last), other.strides.without(last),
                           mask.strides.without(last)};
  const plan::SoftmaxDropout plan{
      .backward = backward,
      .queries = scores.shape[last - 1],
      .keys = scores.shape[last],
      .rows = plan::Axes<3>(row_shape, {&strides[0], &strides[1], &strides[2]}).joined<0, 1, 2>(),
      .scores = {const_cast<void*>(scores.data), scores},
      .other = other,
      .mask = options.mask ? std::optional(mask) : std::nullopt,
      .mask_stride = mask.strides[last],
      .summaries = summaries.empty() ? nullptr : const_cast<RowSummary*>(summaries.data()),
      .scale = options.scale,
      .kept_scale = draws.kept_scale(),
      .diagonal = draws.first_query() + std::clamp(options.diagonal.value_or(max_elements),
                                                   -2 * max_elements, max_elements),
      .bits = bytes > 0 ? bits : nullptr,
      .needs_whole_blocks = draws.is_a_gpus()};
  options.cuda ? cuda::softmax_dropout(plan, *options.cuda) : cpu::softmax_dropout(plan);
}

}  // namespace

void softmax_dropout(const ConstView& scores, const View& weights, std::span<RowSummary> summaries,
                     const SoftmaxDropoutOptions& options) {
  run(false, scores, weights, summaries, options);
}

void softmax_dropout_backward(const View& scores, const View& grad,
                              std::span<const RowSummary> summaries,
                              const SoftmaxDropoutOptions& options) {
  run(true, scores, grad, summaries, options);
}

double softmax_dropout_mask(const Layout& scores, std::span<std::uint8_t> bits,
                            const SoftmaxDropoutOptions& options) {
  const ops::Check check("softmax_dropout_mask", options.check_only, options.cuda);
  const Draws draws(check, scores, options);
  const std::int64_t bytes = dropout_mask_bytes(scores.shape);
  check.require(std::ssize(bits) >= bytes, "bits has ", bits.size(), " bytes; shape ", scores.shape,
                " needs ", bytes);
  check.output("bits", ConstView(bits.data(), {bytes}));
  draws.write(bits.first(bytes));
  return draws.kept_scale();
}

std::uint64_t softmax_dropout_increment(const Layout& scores,
                                        const SoftmaxDropoutOptions& options) {
  return Draws(ops::Check("softmax_dropout_increment"), scores, options).increment();
}

}  // namespace samedice
