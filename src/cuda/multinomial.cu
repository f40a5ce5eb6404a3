// A block takes a row. A race's noise is drawn beforehand, into the workspace, by the whole GPU.
#include "cuda/back_end.h"
#include "cuda/draws.h"
#include "cuda/sort.h"

namespace samedice::cuda {
namespace {

constexpr int most_threads = 512;

struct Rows {
  const void* weights;
  DType dtype;
  std::int64_t row_stride, class_stride, classes;
  std::int64_t* out;
  std::int64_t out_row_stride, out_sample_stride;
  math::Replacement replacement;
  Seeding seeding;
  double most_units;
  std::byte* workspace;
  std::int64_t noise_row_stride, noise_class_stride;
  std::int64_t share;  // of the classes, for each thread
  Pairs pairs;         // to be sorted, if there is more than one sample
};

// Shows each thread's value to all. Thread t's is at [t].
template <class T>
SAMEDICE_DEVICE const T* shared_by_all(T value) {
  T* const all = reinterpret_cast<T*>(shared_memory());
  sync_block();
  all[thread_index()] = value;
  sync_block();
  return all;
}

SAMEDICE_DEVICE math::Runner best_in_block(math::Runner best) {
  for (int distance = 1; distance < warp_lanes; distance *= 2) {
    const math::Runner other{shuffle_xor(best.score, distance), shuffle_xor(best.index, distance)};
    if (other.beats(best)) best = other;
  }
  const math::Runner* all = shared_by_all(best);
  for (int thread = 0; thread < block_threads(); thread += warp_lanes) {
    if (all[thread].beats(best)) best = all[thread];
  }
  return best;
}

template <class T>
struct Row {
  using Real = plan::RealFor<T>;
  const Rows& call;
  std::int64_t row = block_index();

  SAMEDICE_DEVICE Real weight(std::int64_t c) const {
    return widen(
        load(static_cast<const T*>(call.weights) + row * call.row_stride + c * call.class_stride));
  }
  SAMEDICE_DEVICE void put(std::int64_t sample, std::int64_t value) const {
    store(call.out + row * call.out_row_stride + sample * call.out_sample_stride, value);
  }

  // 0 if the row cannot be drawn from.
  SAMEDICE_DEVICE double largest() const {
    double most = 0;
    for (std::int64_t c = thread_index(); c < call.classes; c += block_threads()) {
      const Real each = weight(c);
      most = !math::is_weight(each) ? HUGE_VAL : each > most ? each : most;
    }
    most = best_in_block({most, 0}).score;
    const bool spoilt = !call.replacement.portable && call.seeding.current().splits_a_block();
    return most < HUGE_VAL && !spoilt ? most : 0;
  }

  template <class Noise>
  SAMEDICE_DEVICE void race(Real scale) const {
    const Noise* noise =
        reinterpret_cast<const Noise*>(call.workspace) + row * call.noise_row_stride;
    math::Runner best{-2, 0};
    for (std::int64_t c = thread_index(); c < call.classes; c += block_threads()) {
      const math::Runner runner{
          math::race_score(weight(c), scale, load(noise + c * call.noise_class_stride)), c};
      if (runner.beats(best)) best = runner;
      if (call.pairs.keys == nullptr) continue;
      const auto bits = math::bit_cast<std::uint64_t>(runner.score);
      store(call.pairs.keys + row * call.classes + c,
            runner.score < 0 ? ~std::uint64_t{0} : ~(bits + 1));
    }
    best = best_in_block(best);
    if (thread_index() == 0) put(0, best.index);
  }

  SAMEDICE_DEVICE void search(double most) const {
    const math::Units units{most, call.most_units};
    std::uint64_t* const sums =
        reinterpret_cast<std::uint64_t*>(call.workspace) + row * call.classes;
    // Each thread sums a run of classes.
    const std::int64_t share = call.share;
    const std::int64_t begin = thread_index() * share;
    const std::int64_t end = begin + share < call.classes ? begin + share : call.classes;
    const auto sum_up = [&](auto units_of) {
      std::uint64_t sum = 0, total = 0;
      for (std::int64_t c = begin; c < end; ++c) sum += units_of(weight(c));
      const std::uint64_t* all = shared_by_all(sum);
      for (int thread = 0; thread < block_threads(); total += all[thread++]) {
        if (thread == thread_index()) sum = total;
      }
      for (std::int64_t c = begin; c < end; ++c) store(sums + c, sum += units_of(weight(c)));
      return total;
    };
    const std::uint64_t total = sum_up([&](double each) { return units.of(each); });
    if (!call.replacement.portable) {
      sum_up([&](double each) { return units.grid_share<T>(each, total); });
    }
    sync_block();
    const Seeding seeding = call.seeding.current();
    for (std::int64_t s = thread_index(); s < call.replacement.samples; s += block_threads()) {
      put(s, call.replacement.pick<T>(seeding.seed, seeding.offset, row, s, call.classes,
                                      [=](std::int64_t c) { return load(sums + c); }));
    }
  }
};

enum class Phase { race, search, take_sorted };

template <Phase phase>
SAMEDICE_KERNEL(most_threads, 1)
void multinomial_kernel(SAMEDICE_CONSTANT Rows call) {
  visit_floating(call.dtype, [&]<class T>(T) {
    using Real = plan::RealFor<T>;
    const Row<T> row{call};
    const double largest = row.largest();
    if (largest == 0 || phase == Phase::take_sorted) {
      for (std::int64_t s = thread_index(); s < call.replacement.samples; s += block_threads()) {
        row.put(s, largest == 0 ? -1 : load(call.pairs.indices + row.row * call.classes + s));
      }
    } else if (phase == Phase::search) {
      row.search(largest);
    } else if (call.replacement.portable) {
      row.template race<Real>(math::race_scale<Real>(largest));
    } else {
      row.template race<T>(1);
    }
  });
}

}  // namespace

void multinomial(const plan::Multinomial& plan, const Cuda& where) {
  const Queue queue(where);
  plan::Random noise = plan.noise;
  noise.out.data = where.workspace.data();
  const std::int64_t wanted = std::max(plan.classes(), plan.samples()) / 4;
  const int threads = static_cast<int>(std::bit_ceil<std::uint64_t>(
      std::clamp<std::int64_t>(wanted, warp_lanes, tuning().threads_up_to(most_threads))));
  Rows call{plan.weights.data,
            plan.weights.dtype,
            plan.weights.strides[0],
            plan.weights.strides[1],
            plan.classes(),
            static_cast<std::int64_t*>(plan.out.data),
            plan.out.strides[0],
            plan.out.strides[1],
            plan.replacement,
            {noise.seed, noise.offset, where.random_state},
            plan.most_units,
            where.workspace.data(),
            noise.out.strides[0],
            noise.out.strides[1],
            math::ceil_div<std::int64_t>(plan.classes(), threads),
            {}};
  const Grid grid{plan.rows(), threads, threads * int{sizeof(math::Runner)}};
  if (plan.searches) return queue.launch(multinomial_kernel<Phase::search>, grid, call);

  random(noise, where);
  if (plan.samples() == 1) return queue.launch(multinomial_kernel<Phase::race>, grid, call);
  const std::int64_t count = plan.weights.size();
  auto* const memory = reinterpret_cast<std::int64_t*>(where.workspace.data());
  call.pairs = {reinterpret_cast<std::uint64_t*>(memory + count), memory + 2 * count, plan.rows(),
                plan.classes()};
  queue.launch(multinomial_kernel<Phase::race>, grid, call);
  sort_rows(queue, call.pairs);
  queue.launch(multinomial_kernel<Phase::take_sorted>, grid, call);
}

}  // namespace samedice::cuda
