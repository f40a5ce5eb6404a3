// One block's work: bring a tile of logits on chip, summarise its rows, let the operator finish
// them, and write gradient and log-probabilities from the same tile. Classes are dealt to threads
// by their number and not by their address, so a row's bits do not depend on its layout.
#pragma once

#include <climits>
#include <cmath>
#include <cstdint>

#include "cuda/row_end.h"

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
    if (pass_.clustered) SummaryExchange(layout_).open();
    // Thread r looks after row r.
    const bool has_row = thread_index() < tile_.rows;
    const std::int64_t target = has_row ? find_row() : math::target_is_ignored;
    sync_block();
    start_loading();
    const bool differentiates = pass_.data[of_grad] != nullptr;
    RowEnd<Real> end(pass_, first_row() + thread_index());
    if (has_row && pass_.part_summaries == nullptr) end.read(target, differentiates);

    RowSummary summary;
    if (pass_.given == nullptr) {
      summary = summarize();
    } else if (has_row) {
      summary = load_summary(pass_.given + first_row() + thread_index());
    }
    if (pass_.part_summaries != nullptr) {
      if (has_row) store_summary(pass_.part_summaries + block_index(), summary);
      return;
    }
    // Said here, this frees the registers that would carry the two.
    if (!general) summary.entropy_sum = 0, summary.argmax = -1;

    math::Softmax softmax{};
    if (has_row) {
      softmax = end.softmax(summary);
      Terms& to = terms(thread_index());
      to.max = static_cast<Real>(softmax.summary.max);
      to.log_sum = static_cast<Real>(softmax.log_sum);
      if (differentiates) to.factors = end.factors(softmax);
    }
    // With given summaries, the tile has been on its way until now.
    wait_for_copies();
    sync_block();

    // The other warps are already writing.
    const bool publishes = pass_.publishes && part_ == 0;
    const int row_warps = math::ceil_div(tile_.rows, warp_lanes);
    if (publishes && thread_index() < row_warps * warp_lanes) {
      Tallied tallied{};
      if (has_row) end.publish(softmax, tallied);
      pass_.tallies.sum_warp(tallied, shared<Tallied>(layout_.tallies), layout_.row_lanes);
    }
    if (pass_.data[of_log_probs] != nullptr) write<of_log_probs>();
    if (differentiates) write<of_grad>();
    if (!publishes || pass_.tallies.wanted == 0) return;
    sync_block();
    pass_.tallies.store_block(shared<Tallied>(layout_.tallies), row_warps, group_);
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
  template <class Visit>
  SAMEDICE_DEVICE void for_each_run(RowTensor tensor, Visit visit) const {
    pass_.order[tensor].for_each_run(
        tile_, [&](int r) { return address(tensor, r); }, visit);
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

  SAMEDICE_DEVICE void start_loading() const {
    if (const TileOrder& order = pass_.order[of_logits]; order.stride() == 1) {
      for_each_run(of_logits, [&](const Run<T>& run) {
        if (!order.touching() && !is_read(run.row)) return;
        // Rows that touch in memory touch in the tile too.
        T* const to = logits() + terms(run.row).start;
        run.for_packets([&](int i) { copy_to_shared(to + i, run.first + i); });
        run.for_singles([&](int i) { to[i] = load(run.first + i); });
      });
    } else {
      order.for_each_cell(tile_, [&](int r, int c) {
        if (is_read(r))
          logits()[terms(r).start + c] = load(address(of_logits, r) + c * order.stride());
      });
    }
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

  // Adds up term(class, logit) over a thread's share: a packet's worth at a time, then the rest.
  template <class Term>
  SAMEDICE_DEVICE Real sum_own_classes(int start, int classes, int lane, Term term) const {
    const int whole = classes / size * size;
    Real sum = 0;
    SAMEDICE_UNROLL_BY(1)
    for (int c = lane * size; c < whole; c += layout_.team * size) {
      const RawPacket packet = packet_from(logits(), start + c);
      // Apart from the running sum, next to which small terms would vanish.
      Real some = term(c, element_of<T>(packet, 0));
      SAMEDICE_UNROLL
      for (int i = 1; i < size; ++i) some += term(c + i, element_of<T>(packet, i));
      sum += some;
    }
    SAMEDICE_UNROLL_BY(1)
    for (int c = whole + lane; c < classes; c += layout_.team)
      sum += term(c, widen(logits()[start + c]));
    return sum;
  }

  SAMEDICE_DEVICE void find_sums() const {
    for_each_team_row([&](int r, int start, int classes, int lane) {
      const Real largest = largest_logit(r);
      const Real shift = math::shift_for(transformed(largest));
      RowSums<Real> sum{0, 0, 0, 0, 0, INT_MAX};
      sum.exp = sum_own_classes(start, classes, lane, [&](int c, Real logit) {
        const Real d = transformed(logit) - shift;
        const Real e = exp(d);
        if constexpr (general) {
          const Real a = mass(r, c);
          sum.mass += a;
          sum.spread += a == 0 ? 0 : a * d;
          sum.entropy += e == 0 ? 0 : e * d;
          if (logit == largest) sum.argmax = std::min(sum.argmax, c);
        } else {
          sum.spread += d;
        }
        return e;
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

  // Thread r gets the summary of row r: of the whole row in a cluster, and else of the tile's part.
  SAMEDICE_DEVICE RowSummary summarize() const {
    wait_for_copies();
    sync_block();
    find_maxima();
    sync_block();
    find_sums();
    if (pass_.clustered) SummaryExchange::wait_until_all_are_open();
    sync_block();

    RowSummary summary;
    if (thread_index() >= (pass_.clustered ? warp_lanes : tile_.rows)) return summary;
    summary = summary_of(pass_.clustered ? 0 : thread_index());
    if (!pass_.clustered) return summary;
    // Every block merges the same parts in the same order, and so has the same bits.
    return merge_lanes<Real>(
        SummaryExchange(layout_).swap(summary, part_), layout_.part_lanes,
        {pass_.spread_unit != 0, general && pass_.entropy, general && pass_.argmax});
  }

  // ---- Writing

  template <RowTensor output>
  SAMEDICE_DEVICE Real value(const Terms& row, Real mass, bool is_target, Real x) const {
    const Real z = transformed(x);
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
    return value<output>(row, mass(r, c), c == row.target, widen(logits()[row.start + c]));
  }

  // For a packet that lies within a row which is not blank.
  template <RowTensor output>
  SAMEDICE_DEVICE void packet_values(const Terms& row, int r, int c, Real* values) const {
    const RawPacket packet = packet_from(logits(), row.start + c);
    const int target = row.target - c;
    SAMEDICE_UNROLL
    for (int i = 0; i < size; ++i)
      values[i] = value<output>(row, mass(r, c + i), i == target, element_of<T>(packet, i));
  }

  template <RowTensor output>
  SAMEDICE_DEVICE void write_packet(int r, int c, T* to) const {
    Real values[size] = {};
    const Terms row = terms(r);
    if (c + size <= tile_.classes && !is_blank<output>(row)) {
      packet_values<output>(row, r, c, values);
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
    const TileOrder& order = pass_.order[output];
    const auto write_one = [&](int r, int c, T* to) {
      store(to, narrow<T>(value_at<output>(r, c)));
    };
    if (order.stride() != 1) {
      return order.for_each_cell(
          tile_, [&](int r, int c) { write_one(r, c, address(output, r) + c * order.stride()); });
    }
    for_each_run(output, [&](const Run<T>& run) {
      const auto in_its_row = [&](auto with) {
        return [&, with](int i) {
          const int later = order.rows_before(i);
          with(run.row + later, i - later * tile_.classes, run.first + i);
        };
      };
      // A long row's terms stay in registers, which spares a 16-bit gradient a fifth of its work.
      const Terms row = terms(run.row);
      if (!general && output == of_grad && !order.touching() && !is_blank<output>(row)) {
        run.for_packets([&](int c) {
          Real values[size];
          packet_values<output>(row, run.row, c, values);
          store_packet(run.first + c, narrow_packet<T>(values));
        });
      } else {
        run.for_packets(in_its_row([&](int r, int c, T* to) { write_packet<output>(r, c, to); }));
      }
      run.for_singles(in_its_row(write_one));
    });
  }

  const SoftmaxPass& pass_;
  const SoftmaxLayout& layout_;
  int group_, part_;
  TileShape tile_;
};

}  // namespace samedice::cuda
