#include "cuda/back_end.h"
#include "cuda/draws.h"

namespace samedice::cuda {
namespace {

constexpr int most_threads = 128;

struct Variates {
  Law law;
  Seeding seeding;
  int rounds;
  std::int64_t first_position, count;
  Walk<4> walk;
  void* out;
  const void *first, *second;
  DType out_type, first_type, second_type;
  double least;
};

SAMEDICE_KERNEL(most_threads, 2) void variates_kernel(SAMEDICE_CONSTANT Variates call) {
  const std::int64_t i = std::int64_t{block_index()} * block_threads() + thread_index();
  if (i >= call.count) return;
  const auto at = call.walk.offsets(i);
  const auto a = load_as<double>(call.first, call.first_type, at.of[2]);
  const auto b = load_as<double>(call.second, call.second_type, at.of[3]);
  const bool allowed = math::is_allowed(call.law, 0, a) &&
                       (!math::has_two_parameters(call.law) || math::is_allowed(call.law, 1, b));
  const Seeding seeding = call.seeding.current();
  const math::Attempts attempts({seeding.seed, seeding.offset, call.rounds},
                                call.first_position + at.of[0]);
  store_as(call.out, call.out_type, at.of[1],
           allowed ? math::variate(call.law, attempts, a, b, call.least) : double{NAN});
}

}  // namespace

void variates(const plan::Variates& plan, const Cuda& where) {
  const Variates call{
      plan.law,           {plan.stream.seed, plan.stream.offset, where.random_state},
      plan.stream.rounds, plan.first_position,
      plan.axes.count(),  Walk(plan.axes),
      plan.out.data,      plan.first.data,
      plan.second.data,   plan.out.dtype,
      plan.first.dtype,   plan.second.dtype,
      plan.least};
  const int threads = tuning().threads_up_to(most_threads);
  Queue(where).launch(variates_kernel, {math::ceil_div<std::int64_t>(call.count, threads), threads},
                      call);
}

}  // namespace samedice::cuda
