#include "ops/overlap.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <numeric>

namespace samedice::ops {
namespace {

// Decides whether step[0] * x[0] + step[1] * x[1] + ... can equal a number, with each x[k] in
// [0, most[k]]. Largest steps first, so nested layouts leave one or two choices at each level.
class Sum {
 public:
  void add(std::int64_t step, std::int64_t most) {
    if (step == 0 || most <= 0) return;
    int at = 0;
    while (at < count_ && terms_[at].step > step) ++at;
    if (at < count_ && terms_[at].step == step) {
      terms_[at].most += most;
      return;
    }
    for (int k = count_++; k > at; --k) terms_[k] = terms_[k - 1];
    terms_[at] = {step, most, 0, 0};
  }

  bool may_equal(std::int64_t value) {
    for (int k = count_ - 1; k >= 0; --k) {
      terms_[k].reach = terms_[k + 1].reach + terms_[k].step * terms_[k].most;
      terms_[k].divisor = std::gcd(terms_[k + 1].divisor, terms_[k].step);
    }
    return search(0, value);
  }

 private:
  bool search(int k, std::int64_t value) {
    const Term& term = terms_[k];
    if (value < 0 || value > term.reach) return false;
    if (k == count_) return true;
    if (value % term.divisor != 0) return false;
    const std::int64_t rest = terms_[k + 1].reach;
    for (std::int64_t x = std::min(term.most, value / term.step);
         x >= 0 && value - x * term.step <= rest; --x) {
      if (--budget_ < 0 || search(k + 1, value - x * term.step)) return true;
    }
    return false;
  }

  struct Term {
    std::int64_t step, most;
    std::int64_t reach, divisor;  // of this term and all smaller ones
  };
  std::array<Term, 2 * max_rank + 2> terms_{};
  int count_ = 0;
  int budget_ = 1 << 20;
};

struct ByteRange {
  std::uintptr_t first, last;
};

ByteRange bytes_of(const ConstView& view) {
  const auto start = reinterpret_cast<std::uintptr_t>(view.data);
  ByteRange range{start, start + size_of(view.dtype) - 1};
  for (int axis = 0; axis < view.rank(); ++axis) {
    const std::int64_t reach = (view.shape[axis] - 1) * view.strides[axis] * size_of(view.dtype);
    (reach < 0 ? range.first : range.last) += reach;
  }
  return range;
}

}  // namespace

bool overlap(const ConstView& a, const ConstView& b) {
  if (a.data == nullptr || b.data == nullptr || a.size() == 0 || b.size() == 0) return false;
  const ByteRange in_a = bytes_of(a);
  const ByteRange in_b = bytes_of(b);
  if (in_a.last < in_b.first || in_b.last < in_a.first) return false;
  // Counting up from a's first byte and down from b's last, the two walks must meet.
  Sum sum;
  for (const ConstView* view : {&a, &b}) {
    sum.add(1, size_of(view->dtype) - 1);
    for (int axis = 0; axis < view->rank(); ++axis) {
      if (view->shape[axis] == 1) continue;
      sum.add(std::abs(view->strides[axis]) * size_of(view->dtype), view->shape[axis] - 1);
    }
  }
  return sum.may_equal(static_cast<std::int64_t>(in_b.last - in_a.first));
}

bool overlaps_itself(const Layout& layout) {
  if (layout.size() == 0) return false;
  bool row_major = true;
  std::int64_t inner = 1;
  for (int axis = layout.rank() - 1; axis >= 0; inner *= layout.shape[axis--]) {
    row_major = row_major && (layout.shape[axis] == 1 || layout.strides[axis] == inner);
  }
  if (row_major) return false;

  // Two indices first differ on some axis, by at least 1; on later axes they differ either way.
  for (int axis = 0; axis < layout.rank(); ++axis) {
    if (layout.shape[axis] == 1) continue;
    Sum sum;
    sum.add(std::abs(layout.strides[axis]), layout.shape[axis] - 2);
    std::int64_t value = -std::abs(layout.strides[axis]);
    for (int later = axis + 1; later < layout.rank(); ++later) {
      if (layout.shape[later] == 1) continue;
      sum.add(std::abs(layout.strides[later]), 2 * (layout.shape[later] - 1));
      value += std::abs(layout.strides[later]) * (layout.shape[later] - 1);
    }
    if (sum.may_equal(value)) return true;
  }
  return false;
}

bool same_elements(const ConstView& a, const ConstView& b) {
  if (a.data != b.data || size_of(a.dtype) != size_of(b.dtype) || a.shape != b.shape) return false;
  for (int axis = 0; axis < a.rank(); ++axis) {
    if (a.shape[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

}  // namespace samedice::ops
