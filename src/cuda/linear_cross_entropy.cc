// The host cannot know which rows are ignored without waiting, so they take part as zeros.
#include <algorithm>

#include "cuda/back_end.h"
#include "cuda/linear_kernels.h"

namespace samedice::cuda {
namespace {

using std::int64_t;

struct Operand {
  ConstView matrix;
  bool transposed = false;
};

// A per-row tensor as rows of one element.
ConstView as_column(ConstView view) {
  view.shape.push_back(1);
  view.strides.push_back(1);
  return view;
}

class LinearWalk {
 public:
  LinearWalk(const plan::Linear& plan, const LinearWorkspace& layout, const Cuda& where)
      : plan_(plan),
        layout_(layout),
        where_(where),
        queue_(where),
        classes_(plan.logits.weight.shape[0]),
        width_(plan.logits.weight.shape[1]),
        weight_(plan.logits.weight) {
    if (layout.operand_type == DType::f16 && (plan.grad.input || plan.grad.weight)) {
      scale_ = at<GradientScale>(layout.scale);
    }
    if (!is_floating(plan.target.dtype)) {
      masking_ = {at<int64_t>(layout.targets), plan.ignore_index};
    }
    if (!plan.grad.weight) return;
    weight_sums_ = layout.copies_weight_sums
                       ? matrix(layout.weight_sums, layout.sum_type, classes_, width_)
                       : *plan.grad.weight;
  }

  void run(const plan::ChunkVisitor& visit) {
    const Dims& shape = plan_.logits.input.shape;
    const int64_t rows = element_count(shape.without(shape.size() - 1));
    zero_unreached(plan_.whole_grad.input, plan_.grad.input, rows);
    zero_unreached(plan_.whole_grad.weight, plan_.grad.weight, rows);
    zero_unreached(plan_.whole_grad.bias, plan_.grad.bias, rows);
    if (rows == 0) return;
    if (layout_.copies_weight) {
      const View copy = matrix(layout_.weight, layout_.operand_type, classes_, width_);
      move_rows(queue_, {weight_}, {copy}, classes_);
      weight_ = copy;
    }
    for (int64_t first = 0; first < rows; first += layout_.chunk_rows) {
      const int64_t count = std::min(layout_.chunk_rows, rows - first);
      const plan::LinearChunk chunk = gather(first, count);
      const View hidden = matrix(layout_.hidden, layout_.operand_type, count, width_);
      move_rows(queue_, {plan_.logits.input, first}, {hidden}, count, masking_);
      compute_logits(hidden, chunk.logits);
      visit(chunk);
      add_gradients(hidden, chunk.logits, first);
    }
    if (plan_.grad.weight && (layout_.copies_weight_sums || scale_ != nullptr)) {
      move_rows(queue_, {weight_sums_}, {*plan_.grad.weight}, classes_, {.factor = scale_down()});
    }
    if (plan_.grad.bias) {
      move_rows(queue_, {{at<double>(layout_.bias_sums), {classes_}}}, {*plan_.grad.bias}, 1);
    }
  }

 private:
  template <class T>
  T* at(int64_t offset) const {
    return reinterpret_cast<T*>(where_.workspace.data() + offset);
  }

  View matrix(int64_t offset, DType dtype, int64_t rows, int64_t columns) const {
    return {at<void>(offset), {dtype, {rows, columns}, {LinearWorkspace::pitch(columns), 1}}};
  }

  const float* scale_down() const { return scale_ != nullptr ? &scale_->down : nullptr; }

  void zero(const View& view) const {
    const double nothing = 0;  // in any type
    if (view.size() > 0) fill(&nothing, view, where_);
  }

  // The chunks write all of `used`, if there are any.
  void zero_unreached(const std::optional<View>& whole, const std::optional<View>& used,
                      int64_t rows) const {
    if (whole && (rows == 0 || whole->shape != used->shape)) zero(*whole);
  }

  plan::LinearChunk gather(int64_t first, int64_t count) const {
    plan::LinearChunk chunk{.logits = matrix(layout_.logits, layout_.sum_type, count, classes_)};
    if (is_floating(plan_.target.dtype)) {
      const View shares = matrix(layout_.targets, layout_.sum_type, count, classes_);
      move_rows(queue_, {plan_.target, first}, {shares}, count);
      chunk.target = shares;
    } else {
      gather_targets(queue_, plan_.target, first, count, at<int64_t>(layout_.targets));
      chunk.target = {masking_.targets, {count}};
    }
    for (int k = 0; k < plan::most_upstream; ++k) {
      if (!plan_.upstream[k]) continue;
      double* values = at<double>(layout_.upstream) + k * count;
      move_rows(queue_, {as_column(*plan_.upstream[k]), first}, {{values, {count, 1}}}, count);
      chunk.upstream[k] = ConstView(values, {count});
    }
    if (!plan_.given.empty()) chunk.given = plan_.given.subspan(first, count);
    if (!plan_.summaries.empty()) chunk.summaries = plan_.summaries.subspan(first, count);
    return chunk;
  }

  void multiply(const Operand& a, const Operand& b, const View& c, bool accumulate) const {
    const int64_t k = a.matrix.shape[a.transposed ? 0 : 1];
    if (c.size() > 0 && k > 0) {
      plan_.logits.multiply({layout_.operand_type, a.transposed, b.transposed, c.shape[0],
                             c.shape[1], k, a.matrix.data, a.matrix.strides[0], b.matrix.data,
                             b.matrix.strides[0], c.data, c.strides[0], accumulate,
                             Cuda{.stream = where_.stream, .device = where_.device}});
    } else if (!accumulate) {
      zero(c);
    }
  }

  void compute_logits(const View& hidden, const View& logits) const {
    const std::optional<ConstView>& bias = plan_.logits.bias;
    if (bias) {
      const ConstView in_each_row(bias->data, {bias->dtype, logits.shape, {0, bias->strides[0]}});
      move_rows(queue_, {in_each_row}, {logits}, logits.shape[0]);
    }
    multiply({hidden}, {weight_, true}, logits, bias.has_value());
  }

  // The logits' gradient in the type of the products' operands.
  View as_operand(const View& gradient, bool is_first) const {
    if (layout_.operand_type == layout_.sum_type) return gradient;
    if (scale_ != nullptr) {
      fit_scale(queue_, gradient, at<float>(layout_.row_maxima), scale_, is_first);
    }
    const View narrowed =
        matrix(layout_.narrowed, layout_.operand_type, gradient.shape[0], classes_);
    narrow_chunk(queue_, gradient, narrowed, scale_ != nullptr ? &scale_->up : nullptr);
    return narrowed;
  }

  void add_gradients(const View& hidden, const View& of_logits, int64_t first) const {
    if (plan_.grad.bias) sum_columns(queue_, of_logits, at<double>(layout_.bias_sums), first == 0);
    if (!plan_.grad.input && !plan_.grad.weight) return;
    const View operand = as_operand(of_logits, first == 0);
    if (plan_.grad.weight) {
      if (scale_ != nullptr && first > 0) {
        move_rows(queue_, {weight_sums_}, {weight_sums_}, classes_, {.factor = &scale_->change});
      }
      multiply({operand, true}, {hidden}, weight_sums_, first > 0);
    }
    if (!plan_.grad.input) return;
    const int64_t count = hidden.shape[0];
    const View of_hidden = matrix(layout_.hidden_grad, layout_.sum_type, count, width_);
    multiply({operand}, {weight_}, of_hidden, false);
    move_rows(queue_, {of_hidden}, {*plan_.grad.input, first}, count,
              {masking_.targets, masking_.ignore_index, scale_down()});
  }

  const plan::Linear& plan_;
  const LinearWorkspace& layout_;
  const Cuda& where_;
  const Queue queue_;
  int64_t classes_, width_;
  ConstView weight_;
  View weight_sums_;
  MoveOptions masking_;
  GradientScale* scale_ = nullptr;  // only for f16
};

}  // namespace

void walk_linear(const plan::Linear& plan, const plan::ChunkVisitor& visit,
                 const LinearWorkspace& layout, const Cuda& where) {
  LinearWalk(plan, layout, where).run(visit);
}

}  // namespace samedice::cuda
