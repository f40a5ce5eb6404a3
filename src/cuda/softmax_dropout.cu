// A warp takes a row, and finds it in the cache after its first loop. The decisions are drawn
// before.
#include "cuda/back_end.h"
#include "cuda/draws.h"
#include "cuda/queue.h"
#include "cuda/warp.h"

namespace samedice::cuda {
namespace {

constexpr int most_threads = 256;

struct Rows {
  Walk<3> walk;
  std::int64_t count, keys, diagonal;
  Divisor queries;
  void *scores, *other;
  const void* mask;
  DType mask_dtype;
  std::int64_t mask_stride;
  RowSummary* summaries;
  double scale, kept_scale;
  const std::uint8_t* bits;
  Seeding seeding;  // with a state only if that must not split a block
};

SAMEDICE_DEVICE float exp_of(float x) { return fast_exp(x); }
SAMEDICE_DEVICE double exp_of(double x) { return std::exp(x); }

template <class Real, bool backward>
SAMEDICE_KERNEL(most_threads, 3)
void softmax_dropout_kernel(SAMEDICE_CONSTANT Rows call) {
  const std::int64_t row = (std::int64_t{block_index()} * block_threads() + thread_index()) >> 5;
  if (row >= call.count) return;
  const int lane = thread_index() % warp_lanes;
  const auto at = call.walk.offsets(row);
  Real* const scores = static_cast<Real*>(call.scores) + at.of[0];
  Real* const other = static_cast<Real*>(call.other) + at.of[1];
  const std::int64_t query = row - call.queries.quotient(row) * call.queries.value();
  const std::int64_t count = math::visible_keys(query, call.diagonal, call.keys);
  const auto scale = static_cast<Real>(call.scale);
  const auto kept_scale =
      static_cast<Real>(call.seeding.current().splits_a_block() ? NAN : call.kept_scale);

  const auto logit = [&](std::int64_t k) {
    const Real z = load(scores + k) * scale;
    if (call.mask == nullptr) return z;
    const std::int64_t place = at.of[2] + k * call.mask_stride;
    if (call.mask_dtype != DType::u8) return z + load_as<Real>(call.mask, call.mask_dtype, place);
    return load(static_cast<const std::uint8_t*>(call.mask) + place) != 0 ? z : z - Real{INFINITY};
  };
  const auto dropped = [&](std::int64_t k, Real value) {
    const std::int64_t bit = row * call.keys + k;
    const bool kept = call.bits == nullptr || (load(call.bits + (bit >> 3)) >> (bit & 7) & 1) != 0;
    return kept ? value * kept_scale : 0;
  };
  const auto each_key = [&](auto visit) {
    for (std::int64_t k = lane; k < count; k += warp_lanes) visit(k);
  };

  Real sum = 0;
  if constexpr (backward) {
    const auto shift = static_cast<Real>(math::shift_for(load(&call.summaries[row].max)));
    const auto factor = static_cast<Real>(math::to_probability(load(&call.summaries[row].sum_exp)));
    each_key([&](std::int64_t k) {
      const Real probability = exp_of(logit(k) - shift) * factor;
      store(scores + k, probability);
      sum += probability * dropped(k, load(other + k));
    });
    const Real mean = sum_lanes(sum, warp_lanes);
    each_key([&](std::int64_t k) {
      const Real probability = load(scores + k);
      store(other + k, math::score_gradient(probability, dropped(k, load(other + k)), mean, scale));
      store(scores + k, dropped(k, probability));
    });
  } else {
    Real max = -INFINITY;
    each_key([&](std::int64_t k) { max = std::fmax(max, logit(k)); });
    max = reduce_lanes(max, warp_lanes, [](Real a, Real b) { return std::fmax(a, b); });
    each_key([&](std::int64_t k) { sum += exp_of(logit(k) - math::shift_for(max)); });
    sum = sum_lanes(sum, warp_lanes);
    const auto factor = static_cast<Real>(math::to_probability(sum));
    each_key([&](std::int64_t k) {
      store(other + k, dropped(k, exp_of(logit(k) - math::shift_for(max))) * factor);
    });
    if (call.summaries != nullptr && lane < 7) {
      const double field = lane == 0 ? max : lane == 1 ? sum : lane == 6 ? -1 : 0;
      store(reinterpret_cast<double*>(call.summaries + row) + lane, field);
    }
  }
  for (std::int64_t k = count + lane; k < call.keys; k += warp_lanes) {
    store(other + k, Real{0});
    if (backward) store(scores + k, Real{0});
  }
}

struct Words {
  math::FusedAttentionBlock block;
  Divisor queries, keys;
  Walk<1> heads;
  std::int64_t first_head, count;
  std::uint8_t* bits;
  const std::uint64_t* state;
};

SAMEDICE_KERNEL(most_threads, 3) void fused_attention_mask_kernel(SAMEDICE_CONSTANT Words call) {
  const std::int64_t w = std::int64_t{block_index()} * block_threads() + thread_index();
  if (w >= call.count) return;
  math::FusedAttentionBlock block = call.block;
  const Seeding seeding = Seeding{block.rule.seed, block.rule.offset, call.state}.current();
  block.rule.seed = seeding.seed;
  block.rule.offset = seeding.offset;
  const std::int64_t first = call.keys.quotient(32 * w);
  const std::uint32_t word = block.mask_word(first, 32 * w - first * block.keys, [&](auto row) {
    const std::int64_t head = call.queries.quotient(row);
    return math::HeadAndQuery{call.first_head + call.heads.offsets(head).of[0],
                              row - head * block.queries};
  });
  // A mask need not be aligned.
  for (int k = 0; k < 4; ++k)
    store(call.bits + 4 * w + k, static_cast<std::uint8_t>(word >> 8 * k));
}

}  // namespace

void softmax_dropout(const plan::SoftmaxDropout& plan, const Cuda& where) {
  const Rows call{Walk(plan.rows),
                  plan.rows.count(),
                  plan.keys,
                  plan.diagonal,
                  Divisor(plan.queries),
                  plan.scores.data,
                  plan.other.data,
                  plan.mask ? plan.mask->data : nullptr,
                  plan.mask ? plan.mask->dtype : DType::u8,
                  plan.mask_stride,
                  plan.summaries,
                  plan.scale,
                  plan.kept_scale,
                  plan.bits,
                  {0, 0, plan.needs_whole_blocks ? where.random_state : nullptr}};
  const bool wide = plan.scores.dtype == DType::f64;
  const auto forward =
      wide ? softmax_dropout_kernel<double, false> : softmax_dropout_kernel<float, false>;
  const auto backward =
      wide ? softmax_dropout_kernel<double, true> : softmax_dropout_kernel<float, true>;
  const int threads = tuning().threads_up_to(most_threads);
  Queue(where).launch(plan.backward ? backward : forward,
                      {math::ceil_div<std::int64_t>(call.count, threads / warp_lanes), threads},
                      call);
}

void fused_attention_mask(const plan::FusedAttentionMask& plan, const Cuda& where) {
  const Words call{
      plan.block,      Divisor(plan.block.queries), Divisor(plan.block.keys), Walk(plan.heads),
      plan.first_head, std::ssize(plan.bits) / 4,   plan.bits.data(),         where.random_state};
  const int threads = tuning().threads_up_to(most_threads);
  Queue(where).launch(fused_attention_mask_kernel,
                      {math::ceil_div<std::int64_t>(call.count, threads), threads}, call);
}

}  // namespace samedice::cuda
