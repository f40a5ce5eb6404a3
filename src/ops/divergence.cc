#include "samedice/divergence.h"

#include "cpu/divergence.h"
#include "cuda/back_end.h"
#include "ops/row_call.h"

namespace samedice {
namespace {

using Plan = plan::Divergence;

class DivergenceCall : public ops::RowCall {
 public:
  DivergenceCall(std::string_view op, const ConstView& logits, const ConstView& teacher,
                 const DivergenceOptions& options)
      : RowCall(op, false, options.cuda), options_(options) {
    input("logits", logits);
    check.floating("logits", logits.dtype);
    check.require(logits.rank() > 0, "logits has no dimensions; the last must hold the classes");
    input("teacher_logits", teacher);
    check.floating("teacher_logits", teacher.dtype);
    check.shape("teacher_logits", teacher.shape, logits.shape, "like logits");
    check.require(options.beta >= 0 && options.beta <= 1, "beta is ", options.beta,
                  "; it must be in [0, 1]");
    check_transform(options.logit_scale, options.softcap);
    check_transform(options.teacher_logit_scale, options.teacher_softcap, "teacher_");
    row_shape_ = logits.shape.without(logits.rank() - 1);
    views_.fill(writable(logits));
    views_[Plan::teacher] = writable(teacher);
    if (options.slice) {
      input("slice.student", summary_view(options.slice->student));
      input("slice.teacher", summary_view(options.slice->teacher));
    }
  }

  void forward(const View& out) {
    row_output("out", out);
    if (options_.slice) row_output("slice.pull", options_.slice->pull);
    run(false, out);
  }

  void backward(const ConstView& upstream, const View& grad) {
    row_input("upstream", upstream);
    if (options_.slice) row_input("slice.pull", options_.slice->pull);
    output("grad", grad, true);
    check.dtype("grad", grad.dtype, {first_input().dtype});
    check.shape("grad", grad.shape, first_input().shape, "like logits");
    views_[Plan::grad] = grad;
    run(true, writable(upstream));
  }

 private:
  static View writable(const ConstView& view) { return {const_cast<void*>(view.data), view}; }

  void run(bool backward, const View& per_row) {
    if (element_count(row_shape_) == 0) return;
    const auto& slice = options_.slice;
    views_[Plan::per_row] = per_row;
    views_[Plan::pull] = slice ? slice->pull : per_row;
    const int last = row_shape_.size();
    const auto rows_of = [&](int t) { return views_[t].strides.without(last); };
    const Dims strides[3] = {rows_of(0), rows_of(1), rows_of(2)};
    const double beta = options_.beta;
    const Plan plan{
        .backward = backward,
        .kind = beta == 0   ? math::DivergenceKind::forward
                : beta == 1 ? math::DivergenceKind::reverse
                            : math::DivergenceKind::mixed,
        .beta = beta,
        .classes = first_input().shape[last],
        .rows = {row_shape_,
                 {&strides[0], &strides[1], &strides[2], &per_row.strides,
                  &views_[Plan::pull].strides}},
        .views = views_,
        .class_strides = {views_[0].strides[last], views_[1].strides[last],
                          views_[2].strides[last]},
        .transforms = {{{options_.logit_scale, options_.softcap.value_or(0)},
                        {options_.teacher_logit_scale, options_.teacher_softcap.value_or(0)}}},
        .given = {slice ? slice->student.data() : nullptr,
                  slice ? slice->teacher.data() : nullptr}};
    options_.cuda ? cuda::divergence(plan, *options_.cuda) : cpu::divergence(plan);
  }

  const DivergenceOptions& options_;
  std::array<View, Plan::tensors> views_;
};

}  // namespace

void divergence(const ConstView& logits, const ConstView& teacher_logits, const View& out,
                const DivergenceOptions& options) {
  DivergenceCall("divergence", logits, teacher_logits, options).forward(out);
}

void divergence_backward(const ConstView& logits, const ConstView& teacher_logits,
                         const ConstView& upstream, const View& grad,
                         const DivergenceOptions& options) {
  DivergenceCall("divergence_backward", logits, teacher_logits, options).backward(upstream, grad);
}

}  // namespace samedice
