// One block's work: bring a tile of logits on chip, summarise its rows, let the operator finish
// them, and write gradient and log-probabilities from the same tile. Classes are dealt to threads
// by their number and not by their address, so a row's bits do not depend on its layout.
#pragma once

#include <climits>
#include <cmath>
#include <cstdint>

#include "cuda/row_summary.h"
#include "cuda/softmax_pass.h"

namespace samedice::cuda {

// Without `general`, there is no soft cap, no entropy, no arg-max, and every class has mass 1.
template <class T, bool general>
class SoftmaxBlock {
  using Real = plan::RealFor<T>;
  using Terms = RowTerms<Real>;
  static constexpr int size = Packet<T>::size;
  static constexpr int elsewhere = INT_MAX;  // a target among another block's classes

 public:
  SAMEDICE_DEVICE explicit SoftmaxBlock(const SoftmaxPass& pass)
      : pass_(pass), layout_(pass.layout) {
    group_ = static_cast<int>(pass.parts.quotient(block_index()));
    part_ = block_index() - group_ * static_cast<int>(layout_.parts);
    tile_.rows =
        static_cast<int>(std::min<std::int64_t>(layout_.rows - first_row(), layout_.block_rows));
    tile_.classes = static_cast<int>(
        std::min<std::int64_t>(layout_.classes - first_class(), layout_.part_classes));
  }

  SAMEDICE_DEVICE void run() const {
    // Thread r looks after row r.
    const bool has_row = thread_index() < tile_.rows;
    const std::int64_t target = has_row ? find_row() : math::target_is_ignored;
    sync_block();
    load_tile();
    sync_block();

    RowSummary summary;
    if (pass_.given == nullptr) {
      find_maxima();
      sync_block();
      find_sums();
      sync_block();
      if (has_row) summary = summary_of(thread_index());
    } else if (has_row) {
      summary = load_summary(pass_.given + first_row() + thread_index());
    }
    if (pass_.part_summaries != nullptr) {
      if (has_row) store_summary(pass_.part_summaries + block_index(), summary);
      return;
    }
    if (layout_.clustered) summary = merge_cluster(summary);

    const int row_warps = math::ceil_div(tile_.rows, warp_lanes);
    if (thread_index() < row_warps * warp_lanes) {
      Tallied tallied{};
      if (has_row) finish_row(summary, target, tallied);
      pass_.tallies.sum_warp(tallied, shared<Tallied>(layout_.tallies));
    }
    sync_block();
    if (part_ == 0) pass_.tallies.store_block(shared<Tallied>(layout_.tallies), row_warps, group_);
    if (pass_.data[of_log_probs] != nullptr) write<of_log_probs>();
    if (pass_.data[of_grad] != nullptr) write<of_grad>();
    // Shared memory must outlive the other blocks' reads of it.
    if (layout_.clustered) wait_for_cluster();
  }

 private:
  template <class Shared>
  SAMEDICE_DEVICE static Shared* shared(int offset) {
    return reinterpret_cast<Shared*>(shared_memory() + offset);
  }
  SAMEDICE_DEVICE static T* logits() { return shared<T>(0); }
  SAMEDICE_DEVICE Terms& terms(int r) const { return shared<Terms>(layout_.terms)[r]; }
  SAMEDICE_DEVICE RowPlaces& places(int r) const { return shared<RowPlaces>(layout_.places)[r]; }
  SAMEDICE_DEVICE int team_warps() const { return math::ceil_div(layout_.team, warp_lanes); }
  SAMEDICE_DEVICE RowSums<Real>* sums(int r) const {
    return shared<RowSums<Real>>(layout_.sums) + r * team_warps();
  }

  SAMEDICE_DEVICE std::int64_t first_row() const {
    return std::int64_t{group_} * layout_.block_rows;
  }
  SAMEDICE_DEVICE std::int64_t first_class() const {
    return std::int64_t{part_} * layout_.part_classes;
  }
  SAMEDICE_DEVICE T* address(RowTensor tensor, int r) const {
    return static_cast<T*>(pass_.data[tensor]) + places(r).offsets[tensor];
  }
  SAMEDICE_DEVICE bool is_read(int r) const {
    return terms(r).target >= math::target_is_soft || pass_.every_row;
  }

  // ---- Elements

  SAMEDICE_DEVICE const Transform<Real>& transform() const {
    if constexpr (sizeof(T) == 8) {
      return pass_.transform_f64;
    } else {
      return pass_.transform;
    }
  }
  SAMEDICE_DEVICE Real cap() const { return general ? transform().cap : 0; }

  SAMEDICE_DEVICE Real transformed(Real x) const {
    const Real scaled = x * transform().factor;
    return cap() == 0 ? scaled : cap() * std::tanh(scaled);
  }

  // 16-bit logits leave half the time for each, and their rounding dwarfs the faster one's error.
  SAMEDICE_DEVICE static Real exp(Real d) {
    if constexpr (sizeof(T) == 2) {
      return fast_exp(d);
    } else {
      return std::exp(d);
    }
  }

  SAMEDICE_DEVICE Real weight(int c) const {
    return pass_.targets.weight<Real>(pass_.first_class + first_class() + c);
  }
  SAMEDICE_DEVICE Real* masses(int r) const {
    return shared<Real>(layout_.masses) + r * layout_.part_classes;
  }
  SAMEDICE_DEVICE Real mass(int r, int c) const {
    if (general && pass_.data[of_probabilities] != nullptr) return masses(r)[c];
    return general && pass_.weighted ? weight(c) : 1;
  }

  // ---- Bringing the tile on chip

  SAMEDICE_DEVICE std::int64_t find_row() const {
    const int r = thread_index();
    const std::int64_t target = pass_.targets.of(first_row() + r);
    const auto at = pass_.rows.offsets(first_row() + r);
    SAMEDICE_UNROLL
    for (int t = 0; t < 4; ++t)
      places(r).offsets[t] = at.of[t] + first_class() * pass_.order[t].stride();

    // A row keeps its place in a packet, so that packets can be copied whole.
    const T* first = address(of_logits, r);
    terms(r).start = pass_.order[of_logits].touching()
                         ? r * tile_.classes + misalignment(first - r * tile_.classes)
                         : r * layout_.pitch + misalignment(first);
    const std::int64_t local = target - pass_.first_class - first_class();
    terms(r).target = static_cast<int>(target < 0                            ? target
                                       : local >= 0 && local < tile_.classes ? local
                                                                             : elsewhere);
    return target;
  }

  SAMEDICE_DEVICE void load_tile() const {
    pass_.order[of_logits].for_each(
        tile_, [&](int r) { return address(of_logits, r); }, [&](int r) { return is_read(r); },
        [&](int r, int c, const T* from) { copy_to_shared(logits() + terms(r).start + c, from); },
        [&](int r, int c, const T* from) { logits()[terms(r).start + c] = load(from); });
    if (general && pass_.data[of_probabilities] != nullptr) {
      const TileOrder& order = pass_.order[of_probabilities];
      order.for_each_cell(tile_, [&](int r, int c) {
        const auto p = load_as<Real>(pass_.data[of_probabilities], pass_.probability_dtype,
                                     places(r).offsets[of_probabilities] + c * order.stride());
        masses(r)[c] = math::spread_share(p, static_cast<Real>(pass_.smoothing),
                                          static_cast<Real>(pass_.per_class)) *
                       weight(c);
      });
    }
    wait_for_copies();
  }

  // ---- Summaries

  // Calls visit(row, its start in the tile, its classes, this thread's place in the team) in whole
  // warps. A team that has no row to read gets no classes.
  template <class Visit>
  SAMEDICE_DEVICE void for_each_team_row(Visit visit) const {
    const int teams = block_threads() / layout_.team;
    const int team = thread_index() / layout_.team;
    const int first_of_warp = (thread_index() & -warp_lanes) / layout_.team;
    SAMEDICE_UNROLL_BY(1)
    for (int done = 0; done + first_of_warp < tile_.rows; done += teams) {
      const int r = std::min(done + team, tile_.rows - 1);
      const int classes = done + team == r && is_read(r) ? tile_.classes : 0;
      visit(r, terms(r).start, classes, thread_index() & (layout_.team - 1));
    }
  }
  SAMEDICE_DEVICE int team_lanes() const { return std::min<int>(layout_.team, +warp_lanes); }

  SAMEDICE_DEVICE void find_maxima() const {
    for_each_team_row([&](int r, int start, int classes, int lane) {
      // A maximum has no order, so here packets are taken as they lie.
      const int head = std::min(classes, -start & (size - 1));
      const int whole = (classes - head) / size * size;
      auto max = -static_cast<Real>(INFINITY);
      SAMEDICE_UNROLL_BY(1)
      for (int c = lane * size; c < whole; c += layout_.team * size) {
        max = std::fmax(
            max, largest_in(*reinterpret_cast<const Packet<T>*>(logits() + start + head + c)));
      }
      SAMEDICE_UNROLL_BY(1)
      for (int c = lane; c < classes - whole; c += layout_.team) {
        max = std::fmax(max, widen(logits()[start + (c < head ? c : c + whole)]));
      }
      max = reduce_lanes(max, team_lanes(), [](Real a, Real b) { return std::fmax(a, b); });
      if (classes > 0 && lane % warp_lanes == 0) sums(r)[lane / warp_lanes].max = max;
    });
  }

  SAMEDICE_DEVICE Real largest_logit(int r) const {
    Real max = sums(r)[0].max;
    SAMEDICE_UNROLL_BY(1)
    for (int warp = 1; warp < team_warps(); ++warp) max = std::fmax(max, sums(r)[warp].max);
    return max;
  }

  // Calls visit(class, logit) for a thread's share: a packet's worth at a time, then the rest.
  template <class Visit>
  SAMEDICE_DEVICE void for_own_classes(int start, int classes, int lane, Visit visit) const {
    const int whole = classes / size * size;
    SAMEDICE_UNROLL_BY(1)
    for (int c = lane * size; c < whole; c += layout_.team * size) {
      const Packet<T> packet = packet_from(logits(), start + c);
      SAMEDICE_UNROLL
      for (int i = 0; i < size; ++i) visit(c + i, widen(packet.values[i]));
    }
    SAMEDICE_UNROLL_BY(1)
    for (int c = whole + lane; c < classes; c += layout_.team) visit(c, widen(logits()[start + c]));
  }

  SAMEDICE_DEVICE void find_sums() const {
    for_each_team_row([&](int r, int start, int classes, int lane) {
      const Real largest = largest_logit(r);
      const Real shift = math::shift_for(transformed(largest));
      RowSums<Real> sum{0, 0, 0, 0, 0, INT_MAX};
      for_own_classes(start, classes, lane, [&](int c, Real logit) {
        const Real d = transformed(logit) - shift;
        const Real e = exp(d);
        sum.exp += e;
        if constexpr (general) {
          const Real a = mass(r, c);
          sum.mass += a;
          sum.spread += a == 0 ? 0 : a * d;
          sum.entropy += e == 0 ? 0 : e * d;
          if (logit == largest) sum.argmax = std::min(sum.argmax, c);
        } else {
          sum.spread += d;
        }
      });
      sum.exp = sum_lanes(sum.exp, team_lanes());
      if (pass_.spread_unit != 0) sum.spread = sum_lanes(sum.spread, team_lanes());
      if (general && pass_.spread_unit != 0) sum.mass = sum_lanes(sum.mass, team_lanes());
      if (general && pass_.entropy) sum.entropy = sum_lanes(sum.entropy, team_lanes());
      if (general && pass_.argmax) {
        sum.argmax =
            reduce_lanes(sum.argmax, team_lanes(), [](int a, int b) { return a < b ? a : b; });
      }
      if (classes == 0 || lane % warp_lanes != 0) return;
      // Not the maximum, which other warps are still reading.
      RowSums<Real>& to = sums(r)[lane / warp_lanes];
      to.exp = sum.exp, to.spread = sum.spread;
      if (general) to.mass = sum.mass, to.entropy = sum.entropy, to.argmax = sum.argmax;
    });
  }

  SAMEDICE_DEVICE RowSummary summary_of(int r) const {
    RowSummary summary;
    if (!is_read(r) || tile_.classes == 0) return summary;
    summary.max = transformed(largest_logit(r));
    int argmax = INT_MAX;
    double spread = 0, mass = general ? 0 : tile_.classes;
    SAMEDICE_UNROLL_BY(1)
    for (int warp = 0; warp < team_warps(); ++warp) {
      const RowSums<Real>& sum = sums(r)[warp];
      summary.sum_exp += sum.exp;
      spread += sum.spread;
      if (general) mass += sum.mass, argmax = std::min(argmax, sum.argmax);
      if (general && pass_.entropy) summary.entropy_sum += sum.entropy;
    }
    if (pass_.spread_unit != 0) {
      summary.spread_sum = pass_.spread_unit * spread;
      summary.spread_mass = pass_.spread_unit * mass;
    }
    if (general && pass_.argmax) {
      summary.spread_sum = largest_logit(r);
      // A row of NaNs has no largest logit.
      summary.argmax =
          static_cast<double>(pass_.first_class + first_class() + (argmax == INT_MAX ? 0 : argmax));
    }
    const int target = terms(r).target;
    if (target >= 0 && target != elsewhere)
      summary.target_logit = transformed(widen(logits()[terms(r).start + target]));
    return summary;
  }

  // Every block merges the same parts in the same order, and so has the same bits.
  SAMEDICE_DEVICE RowSummary merge_cluster(const RowSummary& mine) const {
    if (thread_index() == 0) *shared<RowSummary>(layout_.summary) = mine;
    arrive_at_cluster();
    wait_for_cluster();
    RowSummary summary;
    if (thread_index() < layout_.parts)
      summary = load_from_peer(shared<RowSummary>(layout_.summary), thread_index());
    if (thread_index() < warp_lanes)
      summary = merge_lanes(summary, static_cast<int>(layout_.parts));
    arrive_at_cluster();
    return summary;
  }

  SAMEDICE_DEVICE void finish_row(RowSummary summary, std::int64_t target, Tallied& tallied) const {
    const std::int64_t row = first_row() + thread_index();
    const bool counts = target >= math::target_is_soft;
    // Said here, this frees the registers that would carry the two.
    if (!general) summary.entropy_sum = 0, summary.argmax = -1;
    if (pass_.summaries != nullptr && part_ == 0)
      store_summary(pass_.summaries + row, counts ? summary : RowSummary{});
    if (pass_.normalized) summary.max = 0, summary.sum_exp = 1;
    const math::Softmax softmax{summary, std::log(summary.sum_exp)};
    const auto target_weight = pass_.targets.weight<double>(target);
    Terms& to = terms(thread_index());
    to.max = static_cast<Real>(summary.max);
    to.log_sum = static_cast<Real>(softmax.log_sum);
    if (counts && pass_.data[of_grad] != nullptr) {
      to.factors =
          math::gradient_factors<Real>(pass_.op.gradient(row, softmax, target_weight),
                                       summary.sum_exp, pass_.spread_unit, pass_.logit_scale);
    }
    if (part_ == 0) pass_.op.publish(row, softmax, target, target_weight, tallied);
  }

  // ---- Writing

  template <RowTensor output>
  SAMEDICE_DEVICE Real value(const Terms& row, Real mass, bool is_target, T x) const {
    const Real z = transformed(widen(x));
    if (output == of_log_probs) return (z - row.max) - row.log_sum;
    const Real d = z - math::shift_for(row.max);
    const Real e = exp(d);
    const Real factor =
        general && e != 0 ? row.factors.prob + row.factors.slope * d : row.factors.prob;
    const Real spread = row.factors.spread * mass;
    const Real gradient =
        math::logit_gradient(e, factor, is_target ? spread + row.factors.target : spread);
    return cap() == 0 ? gradient : gradient * math::softcap_slope<Real>(z, cap(), 1);
  }

  template <RowTensor output>
  SAMEDICE_DEVICE static bool is_blank(const Terms& row) {
    return output == of_grad && row.target < math::target_is_soft;
  }

  template <RowTensor output>
  SAMEDICE_DEVICE Real value_at(int r, int c) const {
    const Terms& row = terms(r);
    if (is_blank<output>(row)) return row.target == math::target_is_ignored ? 0 : NAN;
    return value<output>(row, mass(r, c), c == row.target, logits()[row.start + c]);
  }

  template <RowTensor output>
  SAMEDICE_DEVICE void write_packet(int r, int c, T* to) const {
    Real values[size] = {};
    const Terms row = terms(r);
    if (c + size <= tile_.classes && !is_blank<output>(row)) {
      const Packet<T> packet = packet_from(logits(), row.start + c);
      const int target = row.target - c;
      SAMEDICE_UNROLL
      for (int i = 0; i < size; ++i)
        values[i] = value<output>(row, mass(r, c + i), i == target, packet.values[i]);
    } else if (c + size > tile_.classes || row.target != math::target_is_ignored ||
               output != of_grad) {
      // Shifting keeps the values in registers without unrolling this.
      SAMEDICE_UNROLL_BY((general ? 1 : size))
      for (int i = 0; i < size; ++i) {
        SAMEDICE_UNROLL
        for (int j = 1; j < size; ++j) values[j - 1] = values[j];
        values[size - 1] = value_at<output>(r, c);
        if (++c == tile_.classes) c = 0, ++r;
      }
    }
    store_packet(to, narrow_packet<T>(values));
  }

  template <RowTensor output>
  SAMEDICE_DEVICE void write() const {
    pass_.order[output].for_each(
        tile_, [&](int r) { return address(output, r); }, [](int) { return true; },
        [&](int r, int c, T* to) { write_packet<output>(r, c, to); },
        [&](int r, int c, T* to) { store(to, narrow<T>(value_at<output>(r, c))); });
  }

  const SoftmaxPass& pass_;
  const SoftmaxLayout& layout_;
  int group_, part_;
  TileShape tile_;
};

}  // namespace samedice::cuda
