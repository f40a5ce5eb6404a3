// The two passes over logits that go through row summaries, for the loss and for token statistics.
// The classes are on the last axis, and `summaries` is a contiguous float64 array of [..., 7].
#include "samedice/row_summary.h"

#include <nanobind/stl/pair.h>

#include <utility>

#include "array.h"
#include "samedice/cross_entropy.h"
#include "samedice/token_stats.h"

namespace samedice::python {
namespace {

using namespace nb::literals;
using Slice = std::pair<std::int64_t, std::int64_t>;  // first, total

// Each row's loss and z-loss stay apart and unreduced.
CrossEntropyOptions loss_options(CrossEntropyOptions options, nb::handle weight, Slice slice) {
  options.weight = optional_input_view("weight", weight, options.cuda);
  options.slice = {slice.first, slice.second};
  options.reduction = Reduction::none;
  options.z_loss_in_loss = false;
  return options;
}

TokenStatsOptions stats_options(const CrossEntropyOptions& options, Slice slice) {
  return {.ignore_index = options.ignore_index,
          .logit_scale = options.logit_scale,
          .softcap = options.softcap,
          .slice = ClassSlice{slice.first, slice.second},
          .cuda = options.cuda};
}

void summarize(bool stats, nb::handle logits, nb::handle target, nb::handle weight,
               const CrossEntropyOptions& options, Slice slice, nb::handle summaries) {
  const ConstView logits_view = input_view("logits", logits, options.cuda);
  const ConstView target_view = input_view("target", target, options.cuda);
  const CrossEntropyOptions loss = loss_options(options, weight, slice);
  const std::span<RowSummary> rows = summary_span(summaries, options.cuda);
  const nb::gil_scoped_release released;
  if (stats)
    return token_stats_summarize(logits_view, target_view, rows, stats_options(loss, slice));
  cross_entropy_summarize(logits_view, target_view, rows, loss);
}

// `results` are the loss and the z-loss, or log_prob, entropy and lse. Takes index targets.
void from_summaries(bool stats, nb::handle summaries, nb::handle target, nb::handle weight,
                    const CrossEntropyOptions& options, std::int64_t classes,
                    const nb::list& results) {
  const std::span<const RowSummary> rows = summary_span(summaries, options.cuda);
  const ConstView target_view = input_view("target", target, options.cuda);
  const Slice whole{0, classes};
  const CrossEntropyOptions loss = loss_options(options, weight, whole);
  const View first = output_view("results", results[0], options.cuda);
  const View second = output_view("results", results[1], options.cuda);
  const auto third =
      stats ? optional_output_view("results", results[2], options.cuda) : std::nullopt;
  const nb::gil_scoped_release released;
  if (stats) {
    return token_stats_from_summaries(rows, target_view, classes, {first, second, third},
                                      stats_options(loss, whole));
  }
  cross_entropy_from_summaries(rows, target_view, classes, {first, second}, loss);
}

// `upstream` has the gradients of the loss and the z-loss, or of log_prob, entropy and lse.
void backward(bool stats, nb::handle logits, nb::handle target, nb::handle weight,
              const CrossEntropyOptions& options, Slice slice, nb::handle summaries,
              const nb::list& upstream, nb::handle grad) {
  const ConstView logits_view = input_view("logits", logits, options.cuda);
  const ConstView target_view = input_view("target", target, options.cuda);
  const CrossEntropyOptions loss = loss_options(options, weight, slice);
  const std::span<const RowSummary> rows = summary_span(summaries, options.cuda);
  const View grad_view = output_view("grad", grad, options.cuda);
  const ConstView first = input_view("upstream", upstream[0], options.cuda);
  const ConstView second = input_view("upstream", upstream[1], options.cuda);
  const auto third =
      stats ? optional_input_view("upstream", upstream[2], options.cuda) : std::nullopt;
  const nb::gil_scoped_release released;
  if (stats) {
    return token_stats_backward(logits_view, target_view, {first, second, third}, grad_view,
                                stats_options(loss, slice), rows);
  }
  cross_entropy_backward(logits_view, target_view, {first, second}, grad_view, loss, rows);
}

}  // namespace

void bind_row_summary(nb::module_& module) {
  module.def("summarize_rows", summarize, "stats"_a, "logits"_a, "target"_a, "weight"_a.none(),
             "options"_a, "slice"_a, "summaries"_a);
  module.def("rows_results", from_summaries, "stats"_a, "summaries"_a, "target"_a,
             "weight"_a.none(), "options"_a, "classes"_a, "results"_a);
  module.def("rows_backward", backward, "stats"_a, "logits"_a, "target"_a, "weight"_a.none(),
             "options"_a, "slice"_a, "summaries"_a, "upstream"_a, "grad"_a);
}

}  // namespace samedice::python
