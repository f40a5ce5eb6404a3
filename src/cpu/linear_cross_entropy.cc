#include "cpu/linear_cross_entropy.h"

#include <algorithm>
#include <array>
#include <memory>
#include <vector>

#include "cpu/axes.h"
#include "cpu/parallel.h"
#include "cpu/row_values.h"
#include "math/convert.h"
#include "plan/dtypes.h"

namespace samedice::cpu {
namespace {

using std::int64_t;

// A weight that the products cannot read where it lies is converted this many classes at a time.
constexpr int64_t tile_classes = 1024;
// More rows than this make the products no faster.
constexpr int64_t most_chunk_rows = 4096;

// A tensor seen as rows along its last axis, which converts them from and to dense ones.
template <class Void>
class Rows {
 public:
  explicit Rows(const BasicView<Void>& view)
      : view_(view),
        width_(view.shape[view.rank() - 1]),
        step_(view.strides[view.rank() - 1]),
        axes_(view.shape.without(view.rank() - 1), {&view.strides}) {}

  // Dense row i is row number(i) of the tensor.
  template <class Real, class Number>
  void read(int64_t count, Number number, Real* to) const {
    each(count, number, [&]<class T>(const T& stored, int64_t at) {
      to[at] = static_cast<Real>(math::widen(stored));
    });
  }

  template <class Real, class Number>
  void write(int64_t count, Number number, const Real* from) const {
    each(count, number,
         [&]<class T>(T& stored, int64_t at) { stored = math::narrow<T>(from[at]); });
  }

  void zero() const {
    each(axes_.count(), std::identity{}, []<class T>(T& stored, int64_t) { stored = T{}; });
  }

 private:
  template <class Number, class Visit>
  void each(int64_t count, Number number, Visit visit) const {
    if (width_ == 0) return;
    plan::visit_floating(view_.dtype, [&]<class T>(T) {
      using Stored = std::conditional_t<std::is_const_v<Void>, const T, T>;
      parallel_for(count, threads_for(count * width_, 1 << 17), Schedule::even,
                   [&](int, int64_t begin, int64_t end) {
                     for (int64_t i = begin; i < end; ++i) {
                       auto* row = static_cast<Stored*>(view_.data) + axes_.offsets(number(i))[0];
                       for (int64_t c = 0; c < width_; ++c) visit(row[c * step_], i * width_ + c);
                     }
                   });
    });
  }

  BasicView<Void> view_;
  int64_t width_;
  int64_t step_;
  Axes<1> axes_;
};

template <class Real>
struct Matrix {
  Real* data;
  int64_t pitch;
  bool transposed = false;
};

template <class Real>
class Walk {
 public:
  explicit Walk(const plan::Linear& plan)
      : plan_(plan),
        classes_(plan.logits.weight.shape[0]),
        width_(plan.logits.weight.shape[1]),
        probabilities_(is_floating(plan.target.dtype)),
        weight_in_place_(plan::is_row_major(plan.logits.weight, dtype_of<Real>())) {
    find_kept_rows();
    const int64_t row_bytes = (classes_ * (probabilities_ ? 2 : 1) + width_ + 1) * sizeof(Real);
    chunk_rows_ = std::clamp<int64_t>(plan.logits.memory_budget / row_bytes, 1, most_chunk_rows);
    chunk_rows_ = std::min(chunk_rows_, std::ssize(kept_));

    hidden_ = uninitialised(chunk_rows_ * width_);
    logits_ = uninitialised(chunk_rows_ * classes_);
    if (probabilities_) shares_ = uninitialised(chunk_rows_ * classes_);
    if (!weight_in_place_) tile_ = uninitialised(std::min(classes_, tile_classes) * width_);
    if (plan.logits.bias) {
      bias_.resize(classes_);
      Rows(*plan.logits.bias).read(1, std::identity{}, bias_.data());
    }
    if (plan.grad.bias) bias_sums_.resize(classes_);
    if (plan.grad.weight && plan::is_row_major(*plan.grad.weight, dtype_of<Real>())) {
      weight_sums_ = {static_cast<Real*>(plan.grad.weight->data), plan.grad.weight->strides[0]};
    } else if (plan.grad.weight) {
      own_weight_sums_.resize(classes_ * width_);
      weight_sums_ = {own_weight_sums_.data(), width_};
    }
  }

  void run(const plan::ChunkVisitor& visit) {
    const LinearGradients& whole = plan_.whole_grad;
    for (const std::optional<View>& grad : {whole.input, whole.weight, whole.bias}) {
      if (grad) Rows(*grad).zero();
    }
    std::fill(plan_.summaries.begin(), plan_.summaries.end(), RowSummary{});
    for (int64_t done = 0; done < std::ssize(kept_); done += chunk_rows_) {
      const int64_t count = std::min(chunk_rows_, std::ssize(kept_) - done);
      const int64_t* rows = kept_.data() + done;
      const auto number = [rows](int64_t i) { return rows[i]; };
      Rows(plan_.logits.input).read(count, number, hidden_.get());
      if (probabilities_) Rows(plan_.target).read(count, number, shares_.get());
      compute_logits(count);
      show(visit, done, count);
      add_parameter_gradients(count);
      if (!plan_.grad.input) continue;
      replace_hidden_with_gradient(count);
      Rows(*plan_.grad.input).write(count, number, hidden_.get());
    }
    if (!own_weight_sums_.empty()) {
      Rows(*plan_.grad.weight).write(classes_, std::identity{}, own_weight_sums_.data());
    }
    if (plan_.grad.bias) Rows(*plan_.grad.bias).write(1, std::identity{}, bias_sums_.data());
  }

 private:
  using Memory = std::unique_ptr<Real[]>;
  static Memory uninitialised(int64_t count) { return Memory(new Real[count]); }

  // Gathers what the kept rows from `done` on have of all that is per row.
  void show(const plan::ChunkVisitor& visit, int64_t done, int64_t count) {
    const int64_t* rows = kept_.data() + done;
    given_.resize(plan_.given.empty() ? 0 : count);
    summaries_.resize(plan_.summaries.empty() ? 0 : count);
    plan::LinearChunk chunk{.logits = View(logits_.get(), {count, classes_}),
                            .target = probabilities_ ? ConstView(shares_.get(), {count, classes_})
                                                     : ConstView(targets_.data() + done, {count}),
                            .given = given_,
                            .summaries = summaries_};
    for (int k = 0; k < plan::most_upstream; ++k) {
      if (!plan_.upstream[k]) continue;
      const RowReader reader(plan_.upstream[k]);
      upstream_[k].resize(count);
      for (int64_t i = 0; i < count; ++i) reader.read(rows[i], 1, &upstream_[k][i], 0);
      chunk.upstream[k] = ConstView(upstream_[k].data(), {count});
    }
    for (int64_t i = 0; i < std::ssize(given_); ++i) given_[i] = plan_.given[rows[i]];
    visit(chunk);
    for (int64_t i = 0; i < std::ssize(summaries_); ++i) plan_.summaries[rows[i]] = summaries_[i];
  }

  void find_kept_rows() {
    const Dims& shape = plan_.logits.input.shape;
    const int64_t rows = element_count(shape.without(shape.size() - 1));
    targets_.resize(probabilities_ ? 0 : rows);
    if (!probabilities_) RowReader(plan_.target).read(0, rows, targets_.data());
    for (int64_t row = 0; row < rows; ++row) {
      if (probabilities_ || targets_[row] != plan_.ignore_index) kept_.push_back(row);
    }
    std::erase(targets_, plan_.ignore_index);
  }

  void multiply(int64_t m, int64_t n, int64_t k, Matrix<const Real> a, Matrix<const Real> b,
                Matrix<Real> c, bool accumulate) const {
    if (n > 0 && m > 0 && k > 0) {
      plan_.logits.multiply({dtype_of<Real>(), a.transposed, b.transposed, m, n, k, a.data, a.pitch,
                             b.data, b.pitch, c.data, c.pitch, accumulate});
    } else if (!accumulate) {
      std::fill_n(c.data, m * n, Real{0});
    }
  }

  // Calls use(first class, count of classes, their rows of the weight), at least once.
  template <class Use>
  void for_each_tile(Use use) const {
    const ConstView& weight = plan_.logits.weight;
    if (weight_in_place_ || weight.size() == 0) {
      return use(0, classes_, {static_cast<const Real*>(weight.data), weight.strides[0]});
    }
    for (int64_t first = 0; first < classes_; first += tile_classes) {
      const int64_t count = std::min(tile_classes, classes_ - first);
      const auto number = [first](int64_t i) { return first + i; };
      Rows(weight).read(count, number, tile_.get());
      use(first, count, {tile_.get(), width_});
    }
  }

  void compute_logits(int64_t rows) {
    for (int64_t r = 0; !bias_.empty() && r < rows; ++r) {
      std::copy(bias_.begin(), bias_.end(), logits_.get() + r * classes_);
    }
    for_each_tile([&](int64_t first, int64_t count, Matrix<const Real> weight) {
      weight.transposed = true;
      multiply(rows, count, width_, {hidden_.get(), width_}, weight,
               {logits_.get() + first, classes_}, !bias_.empty());
    });
  }

  void add_parameter_gradients(int64_t rows) {
    if (plan_.grad.weight) {
      multiply(classes_, width_, rows, {logits_.get(), classes_, true}, {hidden_.get(), width_},
               weight_sums_, true);
    }
    if (!plan_.grad.bias) return;
    parallel_for(classes_, threads_for(rows * classes_, 1 << 17), Schedule::even,
                 [&](int, int64_t begin, int64_t end) {
                   for (int64_t r = 0; r < rows; ++r) {
                     const Real* row = logits_.get() + r * classes_;
                     for (int64_t c = begin; c < end; ++c) bias_sums_[c] += row[c];
                   }
                 });
  }

  void replace_hidden_with_gradient(int64_t rows) {
    for_each_tile([&](int64_t first, int64_t count, Matrix<const Real> weight) {
      multiply(rows, width_, count, {logits_.get() + first, classes_}, weight,
               {hidden_.get(), width_}, first > 0);
    });
  }

  const plan::Linear& plan_;
  int64_t classes_;
  int64_t width_;
  bool probabilities_;
  bool weight_in_place_;
  int64_t chunk_rows_ = 0;
  std::vector<int64_t> kept_, targets_;  // of the rows that are not ignored
  Memory hidden_, logits_, shares_, tile_;
  std::vector<Real> bias_, own_weight_sums_;
  std::vector<double> bias_sums_;
  std::array<std::vector<double>, plan::most_upstream> upstream_;
  std::vector<RowSummary> given_, summaries_;
  Matrix<Real> weight_sums_{};
};

}  // namespace

void walk_linear(const plan::Linear& plan, const plan::ChunkVisitor& visit) {
  if (plan::sum_type(plan.logits) == DType::f64) return Walk<double>(plan).run(visit);
  Walk<float>(plan).run(visit);
}

}  // namespace samedice::cpu
