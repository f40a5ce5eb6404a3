#include "cpu/dropout.h"

#include <cstring>

#include "cpu/copy.h"
#include "cpu/dropout_walk.h"
#include "cpu/stores.h"

namespace samedice::cpu {
namespace {

using Staging = std::array<double, DropoutWalk::tile>;

// A tensor that is read in the order of the output's memory, a tile at most at a time.
class Source {
 public:
  Source(const ConstView& view, const View& out) : view_(view), bytes_(size_of(view.dtype)) {
    Axes<2> axes(out.shape, {&view.strides, &out.strides});
    axes.sort_by(1);
    axes_ = axes.joined<0>();
  }

  // Elements [begin, begin + count) side by side: where they are, or gathered into `staging`.
  const void* read(std::int64_t begin, std::int64_t count, Staging& staging) const {
    const std::int64_t stride = axes_.inner().strides[0];
    const void* found = staging.data();
    axes_.for_each_run(begin, count, [&](auto at, std::int64_t done, std::int64_t length) {
      const void* from = static_cast<const char*>(view_.data) + at[0] * bytes_;
      if (length == count && stride == 1) {
        found = from;
      } else {
        copy_run(from, stride, reinterpret_cast<char*>(staging.data()) + done * bytes_, 1, length,
                 bytes_);
      }
    });
    return found;
  }

 private:
  const ConstView& view_;
  std::int64_t bytes_;
  Axes<1> axes_;
};

// Applies decisions to a range of the values.
class ValueWriter {
 public:
  // `axes` walks the input and the output.
  ValueWriter(const plan::Dropout::Values& values, const Axes<2>& axes)
      : values_(values),
        axes_(axes),
        apply_(kernel_for(values.input.dtype, values.out.dtype)),
        options_{values.scaling, axes.inner().size >= 256 && axes.inner().strides[1] == 1 &&
                                     worth_streaming(values.out, values.input.data)} {
    if (values.bias) bias_.emplace(*values.bias, values.out);
    if (values.residual) {
      residual_.emplace(*values.residual, values.out);
      options_.stream = options_.stream && values.residual->data != values.out.data;
    }
  }

  void operator()(std::int64_t begin, std::int64_t count, const std::uint8_t* bits) const {
    const Offsets<2> strides = axes_.inner().strides;
    axes_.for_each_run(begin, count, [&](auto at, std::int64_t done, std::int64_t length) {
      alignas(64) Staging input, bias, residual, out;
      void* to = element(values_.out, at[1]);
      ApplyRun run{element(values_.input, at[0]),
                   bias_ ? bias_->read(begin + done, length, bias) : nullptr,
                   residual_ ? residual_->read(begin + done, length, residual) : nullptr,
                   strides[1] == 1 ? to : out.data(), length};
      if (strides[0] != 1) {
        copy_run(run.input, strides[0], input.data(), 1, length, size_of(values_.input.dtype));
        run.input = input.data();
      }
      apply_(run, bits, done, options_);
      if (strides[1] != 1) copy_run(run.out, 1, to, strides[1], length, size_of(values_.out.dtype));
    });
  }

 private:
  static DropoutKernels::Apply kernel_for(DType input, DType out) {
    const auto pick = [&](const DropoutKernels& kernels) {
      return kernels.apply[static_cast<int>(input)][static_cast<int>(out)];
    };
    const DropoutKernels::Apply best = pick(active_kernels<DropoutKernels>());
    return best != nullptr ? best : pick(kernels_for<DropoutKernels, Isa::plain>());
  }

  const plan::Dropout::Values& values_;
  Axes<2> axes_;
  std::optional<Source> bias_, residual_;
  DropoutKernels::Apply apply_;
  ApplyOptions options_;
};

// For a `begin` on a byte; a last, partial byte gets zeros above its bits.
void store_bits(std::uint8_t* mask, std::int64_t begin, std::int64_t count,
                const std::uint8_t* bits) {
  // The constant size makes the usual case a few moves instead of a call.
  if (count == DropoutWalk::tile) {
    std::memcpy(mask + begin / 8, bits, DropoutWalk::tile / 8);
    return;
  }
  std::memcpy(mask + begin / 8, bits, count / 8);
  if (count % 8 != 0) mask[(begin + count) / 8] = bits[count / 8] & ((1 << count % 8) - 1);
}

// For any `begin`, into a zeroed mask. Another thread may own the rest of the two end bytes.
void merge_bits(std::uint8_t* mask, std::int64_t begin, std::int64_t count,
                const std::uint8_t* bits) {
  std::uint8_t shifted[DropoutWalk::tile / 8 + bit_slack] = {};
  const std::int64_t end = begin % 8 + count;
  append_bits(shifted, begin % 8, bits, 0, count);
  const std::int64_t last = (end - 1) / 8;
  shifted[last] &= 0xFF >> (7 - (end - 1) % 8);
  mask += begin / 8;
  __atomic_fetch_or(mask, shifted[0], __ATOMIC_RELAXED);
  __atomic_fetch_or(mask + last, shifted[last], __ATOMIC_RELAXED);
  if (last > 1) std::memcpy(mask + 1, shifted + 1, last - 1);
}

void zero_padding(const plan::Dropout& plan) {
  const auto used = math::ceil_div<std::size_t>(element_count(plan.mask_shape), 8);
  std::fill(plan.mask.begin() + static_cast<std::ptrdiff_t>(used), plan.mask.end(), 0);
}

void write_mask(const plan::Dropout& plan) {
  const DropoutWalk walk(plan.rule, nullptr, plan.positions.first,
                         Axes<1>(plan.mask_shape, {&plan.positions.strides}).joined<0>());
  if (!walk.in_order()) std::fill(plan.mask.begin(), plan.mask.end(), 0);
  const auto put = walk.in_order() ? store_bits : merge_bits;
  walk.run([&](std::int64_t begin, std::int64_t count, const std::uint8_t* bits) {
    put(plan.mask.data(), begin, count, bits);
  });
  zero_padding(plan);
}

// Writes the values, and the mask too if `with_mask` and both go in one order. Otherwise it
// returns false, having written nothing.
bool write_values(const plan::Dropout& plan, const std::uint8_t* stored,
                  const plan::Positions& positions, bool with_mask) {
  const plan::Dropout::Values& values = *plan.values;
  if (element_count(plan.shape) == 0) return !with_mask;
  Axes<3> axes(plan.shape, {&values.input.strides, &values.out.strides, &positions.strides});
  const bool permuted = axes.sort_by(1);
  const DropoutWalk walk(plan.rule, stored, positions.first, axes.joined<2>());
  if (with_mask && (permuted || !walk.in_order() || plan.mask_shape != plan.shape)) return false;
  const ValueWriter writer(values, axes.joined<0, 1>());
  walk.run([&](std::int64_t begin, std::int64_t count, const std::uint8_t* bits) {
    writer(begin, count, bits);
    if (with_mask) store_bits(plan.mask.data(), begin, count, bits);
  });
  if (with_mask) zero_padding(plan);
  return true;
}

}  // namespace

void dropout(const plan::Dropout& plan) {
  const bool with_mask = !plan.mask.empty();
  if (plan.values && write_values(plan, plan.stored, plan.positions, with_mask)) return;
  if (!with_mask) return;
  write_mask(plan);
  if (plan.values) {
    write_values(plan, plan.mask.data(), plan::broadcast_positions(plan.mask_shape), false);
  }
}

}  // namespace samedice::cpu
