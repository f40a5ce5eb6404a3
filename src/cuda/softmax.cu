// The loss and token statistics: one pass over the logits, and what goes before and after it.
#include "cuda/back_end.h"
#include "cuda/softmax_block.h"

namespace samedice::cuda {
namespace {

// 80 registers, or 128 for a general one.
template <class T, bool general>
SAMEDICE_KERNEL(SoftmaxLayout::most_threads, general ? 2 : 3)
void softmax_kernel(SAMEDICE_CONSTANT SoftmaxPass pass) {
  SoftmaxBlock<T, general>(pass).run();
}

struct Merging {
  SoftmaxPass pass;
  RowSummary* merged;  // if a second pass needs them
};

// A warp merges a row's parts, to the same bits as a cluster would, and stores the row's results.
template <class Real>
SAMEDICE_KERNEL(warp_lanes, 16)
void merge_parts_kernel(SAMEDICE_CONSTANT Merging merging) {
  const SoftmaxPass& pass = merging.pass;
  const std::int64_t row = block_index(), parts = pass.layout.parts;
  RowEnd<Real> end(pass, row);
  if (thread_index() == 0) end.read(pass.targets.of(row), false);
  RowSummary summary;
  SAMEDICE_UNROLL_BY(1)
  for (std::int64_t part = thread_index(); part < parts; part += warp_lanes) {
    const RowSummary next = load_summary(pass.part_summaries + row * parts + part);
    summary = part < warp_lanes ? next : math::merge_summaries(summary, next);
  }
  summary = merge_lanes<Real>(summary, pass.layout.part_lanes,
                              {pass.spread_unit != 0, pass.entropy, pass.argmax});

  auto* const tallied = reinterpret_cast<Tallied*>(shared_memory());
  if (thread_index() == 0) {
    if (merging.merged != nullptr) store_summary(merging.merged + row, summary);
    Tallied mine{};
    end.publish(end.softmax(summary), mine);
    *tallied = mine;
  }
  sync_warp();
  pass.tallies.store_block(tallied, 1, row);
}

struct Needs {
  bool every_row, entropy, argmax;
};

class Launcher {
 public:
  Launcher(const plan::Softmax& plan, const Cuda& where)
      : queue(where),
        plan_(plan),
        memory_(where.workspace.data()),
        workspace_(element_count(plan.row_shape),
                   plan.logits ? plan.logits->shape[plan.row_shape.size()] : 0) {}

  TargetTotals* totals() const { return at<TargetTotals>(0); }
  double* tallies() const { return at<double>(workspace_.tallies); }

  void run(const RowOperator& op, const Needs& needs, const Conclusion& conclusion) const {
    const DeviceLimits device{queue.sm_count(), queue.most_shared_bytes(),
                              queue.has_clusters(softmax_kernel<float, false>), tuning()};
    SoftmaxPass pass = pass_for(plan_, op, needs, device);
    const SoftmaxLayout& layout = pass.layout;
    pass.tallies = {conclusion.wanted(), tallies(), layout.blocks() / layout.parts};
    pass.publishes = pass.tallies.wanted != 0 || pass.summaries != nullptr || op.has_outputs();
    // A block that writes nothing need not wait for the others, and makes room at once.
    pass.clustered =
        layout.may_cluster && writes() && queue.has_room(kernel_for(pass), grid_for(layout, true));
    if (layout.parts == 1 || pass.clustered || pass.given != nullptr) {
      launch(pass);
    } else {
      meet_in_memory(pass, needs, device);
    }
    conclude(queue, pass.tallies, conclusion);
  }

  const Queue queue;

 private:
  template <class T>
  T* at(std::int64_t offset) const {
    return reinterpret_cast<T*>(memory_ + offset);
  }

  static SoftmaxPass pass_for(const plan::Softmax& plan, const RowOperator& op, const Needs& needs,
                              const DeviceLimits& device) {
    const SoftmaxLayout layout = softmax_layout(plan, device);
    const double cap = plan.transform.cap;
    const double factor = plan.transform.scale / (cap == 0 ? 1 : cap);
    SoftmaxPass pass{.layout = layout,
                     .parts = Divisor(layout.parts),
                     .targets = Targets(plan),
                     .op = op,
                     .probability_dtype = plan.target.dtype,
                     .first_class = plan.first_class,
                     .logit_scale = plan.transform.scale,
                     .transform = {static_cast<float>(factor), static_cast<float>(cap)},
                     .transform_f64 = {factor, cap},
                     .smoothing = plan.smoothing,
                     .per_class = plan.per_class(),
                     .spread_unit = plan.spread_unit(),
                     .weighted = plan.weight && plan.spread_unit() != 0,
                     .every_row = needs.every_row || plan.log_probs,
                     .entropy = needs.entropy,
                     .argmax = needs.argmax,
                     .normalized = plan.normalized,
                     .given = plan.given.empty() ? nullptr : plan.given.data(),
                     .summaries = plan.summaries.empty() ? nullptr : plan.summaries.data()};
    if (layout.classes == 0) return pass;

    const std::optional<ConstView> views[] = {
        plan.logits, plan.probabilities ? std::optional(plan.target) : std::nullopt, plan.log_probs,
        plan.grad};
    std::array<const Dims*, 4> strides{};
    for (int t = 0; t < 4; ++t) {
      // An absent tensor walks with the logits, so that it keeps no axes from joining.
      strides[t] = &(views[t] ? views[t] : views[of_logits])->strides;
      if (!views[t]) continue;
      pass.data[t] = const_cast<void*>(views[t]->data);
      pass.order[t] = TileOrder(*views[t], layout);
    }
    pass.rows = Walk(plan::Axes<4>(plan.row_shape, strides).joined<0, 1, 2, 3>());
    return pass;
  }

  bool writes() const { return plan_.grad || plan_.log_probs; }

  using Kernel = void (*)(SoftmaxPass);
  Kernel kernel_for(const SoftmaxPass& pass) const {
    const bool general = plan_.transform.cap != 0 || plan_.probabilities || pass.weighted ||
                         pass.entropy || pass.argmax;
    Kernel kernel = nullptr;
    plan::visit_floating(kernel_dtype(plan_), [&]<class T>(T) {
      // f64 is bound by arithmetic anyway, and has one kernel.
      constexpr bool always = sizeof(T) == 8;
      kernel = general ? softmax_kernel<T, true> : softmax_kernel<T, always>;
    });
    return kernel;
  }

  static Grid grid_for(const SoftmaxLayout& layout, bool clustered) {
    return {layout.blocks(), layout.threads, layout.shared_bytes,
            clustered ? static_cast<int>(layout.parts) : 1};
  }

  void launch(const SoftmaxPass& pass) const {
    queue.launch(kernel_for(pass), grid_for(pass.layout, pass.clustered), pass);
  }

  // The parts' summaries go through the workspace, and the logits are read again for any writing.
  void meet_in_memory(SoftmaxPass pass, const Needs& needs, const DeviceLimits& device) const {
    pass.part_summaries = at<RowSummary>(workspace_.parts);
    launch(pass);
    RowSummary* const merged = writes() ? at<RowSummary>(workspace_.merged) : nullptr;
    const bool wide = kernel_dtype(plan_) == DType::f64;
    queue.launch(wide ? merge_parts_kernel<double> : merge_parts_kernel<float>,
                 {pass.layout.rows, warp_lanes, sizeof(Tallied)}, {pass, merged});
    if (!writes()) return;
    plan::Softmax second = plan_;
    second.given = {merged, static_cast<std::size_t>(pass.layout.rows)};
    launch(pass_for(second, pass.op, needs, device));
  }

  const plan::Softmax& plan_;
  std::byte* memory_;
  Workspace workspace_;
};

}  // namespace

void cross_entropy(const plan::CrossEntropy& plan, const Mean& mean, const Cuda& where) {
  const Launcher launcher(plan.softmax, where);
  Conclusion conclusion{.known_totals = mean.device_totals, .bad_targets = where.bad_targets};
  if (mean.of_these_targets && plan.softmax.grad) {
    // The gradient needs the divisor at once. The loss alone can wait for the pass's own tallies.
    tally_targets(launcher.queue, plan.softmax, launcher.tallies(), {.totals = launcher.totals()});
    conclusion.known_totals = launcher.totals();
  } else {
    conclusion.divides_by_tallies = mean.of_these_targets;
  }
  const RowOperator op(plan, conclusion.known_totals);
  conclusion.scale = op.scale();
  if (plan.reduced && plan.loss) {
    conclusion.loss = plan.loss->data;
    conclusion.loss_dtype = plan.loss->dtype;
  }
  if (plan.reduced && plan.z_loss) {
    conclusion.z_loss = plan.z_loss->data;
    conclusion.z_loss_dtype = plan.z_loss->dtype;
  }
  launcher.run(op, {.every_row = plan.lse.has_value(), .entropy = false, .argmax = false},
               conclusion);
}

void cross_entropy_totals(const plan::Softmax& plan, TargetTotals* totals, const Cuda& where) {
  const Launcher launcher(plan, where);
  tally_targets(launcher.queue, plan, launcher.tallies(),
                {.totals = totals, .bad_targets = where.bad_targets});
}

void token_stats(const plan::TokenStats& plan, const Cuda& where) {
  const bool summaries = !plan.softmax.summaries.empty();
  Launcher(plan.softmax, where)
      .run(RowOperator(plan),
           {.every_row = false,
            .entropy = summaries || plan.outputs.entropy || plan.upstream.entropy,
            .argmax = summaries || plan.outputs.argmax},
           {.bad_targets = where.bad_targets});
}

}  // namespace samedice::cuda
