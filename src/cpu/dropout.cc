#include "cpu/dropout.h"

#include <cmath>
#include <cstring>

#include "cpu/copy.h"
#include "cpu/dropout_walk.h"
#include "cpu/stores.h"

namespace samedice::cpu {
namespace {

using Staging = std::array<double, DecisionSink::usual>;

// A tensor that is read in the order of the output's memory.
class Addend {
 public:
  Addend(const ConstView& view, const View& out) : view_(view), bytes_(size_of(view.dtype)) {
    Axes<2> axes(out.shape, {&view.strides, &out.strides});
    axes.sort_by(1);
    axes_ = axes.joined<0>();
    if (axes_.axis[0].strides[0] != 0) return;
    const std::int64_t period = axes_.count() / axes_.axis[0].size;
    if (period > DecisionSink::usual) return;
    period_ = period;
    gather(0, period, repeated_);
    const std::int64_t count = std::min(axes_.count(), period + DecisionSink::usual);
    for (std::int64_t filled = period; filled < count; filled *= 2) {
      std::memcpy(repeated_ + filled * bytes_, repeated_,
                  std::min(filled, count - filled) * bytes_);
    }
  }

  // Elements [begin, begin + count) side by side: where they are, or gathered into `staging`.
  const void* read(std::int64_t begin, std::int64_t count, Staging& staging) const {
    if (period_ != 0) return repeated_ + begin % period_ * bytes_;
    if (axes_.inner().strides[0] == 1 && begin % axes_.inner().size + count <= axes_.inner().size) {
      return element(view_, axes_.offsets(begin)[0]);
    }
    gather(begin, count, reinterpret_cast<char*>(staging.data()));
    return staging.data();
  }

 private:
  void gather(std::int64_t begin, std::int64_t count, char* to) const {
    axes_.for_each_run(begin, count, [&](auto at, std::int64_t done, std::int64_t length) {
      copy_run(element(view_, at[0]), axes_.inner().strides[0], to + done * bytes_, 1, length,
               bytes_);
    });
  }

  const ConstView& view_;
  std::int64_t bytes_;
  Axes<1> axes_;
  // A broadcast one that repeats after so few elements is laid out once, for any read. Else 0.
  std::int64_t period_ = 0;
  alignas(64) char repeated_[2 * sizeof(Staging)];
};

// For a `begin` on a byte; a last, partial byte gets zeros above its bits.
void store_bits(std::uint8_t* mask, std::int64_t begin, std::int64_t count,
                const std::uint8_t* bits) {
  std::memcpy(mask + begin / 8, bits, count / 8);
  if (count % 8 != 0) mask[(begin + count) / 8] = bits[count / 8] & ((1 << count % 8) - 1);
}

// For any `begin`, into a zeroed mask. Another thread may own the rest of the two end bytes.
void merge_bits(std::uint8_t* mask, std::int64_t begin, std::int64_t count,
                const std::uint8_t* bits) {
  std::uint8_t shifted[DecisionSink::usual / 8 + bit_slack] = {};
  const std::int64_t end = begin % 8 + count;
  append_bits(shifted, begin % 8, bits, 0, count);
  const std::int64_t last = (end - 1) / 8;
  shifted[last] &= 0xFF >> (7 - (end - 1) % 8);
  mask += begin / 8;
  __atomic_fetch_or(mask, shifted[0], __ATOMIC_RELAXED);
  __atomic_fetch_or(mask + last, shifted[last], __ATOMIC_RELAXED);
  if (last > 1) std::memcpy(mask + 1, shifted + 1, last - 1);
}

class MaskWriter final : public DecisionSink {
 public:
  MaskWriter(std::uint8_t* mask, bool in_order) : mask_(mask), in_order_(in_order) {}

  bool stages() const override { return !in_order_; }

  bool take(std::int64_t begin, std::int64_t count, const std::uint8_t* bits,
            const PortableDraw* /*next*/) const override {
    (in_order_ ? store_bits : merge_bits)(mask_, begin, count, bits);
    return false;
  }

 private:
  std::uint8_t* mask_;
  bool in_order_;
};

// Whether this scale is ApplyOptions::untied. It is for p = 0.1, 0.3 or 0.5, but not for 0.2.
bool is_untied(float scale) {
  for (int digits = 1; digits < 256; ++digits) {
    // The bits of the f32 product, of a normal number and of a subnormal one.
    const auto normal = math::bit_cast<std::uint32_t>(static_cast<float>(digits) * scale);
    const auto subnormal = std::llrint(digits * 0x1p16 * scale);
    if ((normal & 0xFFFF) == 0x8000 || (subnormal & 0xFFFF) == 0x8000) return false;
  }
  return true;
}

// Applies decisions to the values, and stores them in order in `mask` unless that is null.
class ValueWriter final : public DecisionSink {
 public:
  // `axes` walks the input and the output.
  ValueWriter(const plan::Dropout::Values& values, const Axes<2>& axes, std::uint8_t* mask)
      : values_(values),
        axes_(axes),
        mask_(mask),
        options_{values.scaling, axes.inner().size >= 256 && axes.inner().strides[1] == 1 &&
                                     worth_streaming(values.out, values.input.data)} {
    const auto input = static_cast<int>(values.input.dtype);
    const auto out = static_cast<int>(values.out.dtype);
    const auto& kernels = active_kernels<DropoutKernels>();
    apply_ = kernels.apply[input][out];
    if (apply_ == nullptr) apply_ = kernels_for<DropoutKernels, Isa::plain>().apply[input][out];
    if (input == out) apply_and_draw_ = kernels.apply_and_draw[input];
    options_.untied = values.input.dtype == DType::bf16 && axes.count() >= 1 << 16 &&
                      is_untied(static_cast<float>(values.scaling.scale));
    if (values.bias) bias_.emplace(*values.bias, values.out);
    if (values.residual) {
      residual_.emplace(*values.residual, values.out);
      options_.stream = options_.stream && values.residual->data != values.out.data;
    }
    if (input == out && axes.rank == 1 && !stages())
      draw_and_apply_ = kernels.draw_and_apply[input];
  }

  bool stages() const override {
    return bias_ || residual_ || axes_.inner().strides != Offsets<2>{1, 1};
  }

  bool take(std::int64_t begin, std::int64_t count, const std::uint8_t* bits,
            const PortableDraw* next) const override {
    if (mask_ != nullptr) store_bits(mask_, begin, count, bits);
    const Offsets<2> strides = axes_.inner().strides;
    bool draws = apply_and_draw_ != nullptr && next != nullptr &&
                 next->list.blocks % DropoutKernels::list_step == 0 &&
                 8 * next->list.blocks >= count;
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
      draws = draws && length == count;
      draws ? apply_and_draw_(run, bits, options_, *next) : apply_(run, bits, done, options_);
      if (strides[1] != 1) copy_run(run.out, 1, to, strides[1], length, size_of(values_.out.dtype));
    });
    return draws;
  }

  bool draw_and_take(std::int64_t begin, std::int64_t count, const GridDraw& draw) const override {
    if (draw_and_apply_ == nullptr) return false;
    draw_and_apply_(
        {element(values_.input, begin), nullptr, nullptr, element(values_.out, begin), count},
        options_, draw);
    if (mask_ != nullptr) store_bits(mask_, begin, count, draw.bits);
    return true;
  }

 private:
  const plan::Dropout::Values& values_;
  Axes<2> axes_;
  std::uint8_t* mask_;
  std::optional<Addend> bias_, residual_;
  DropoutKernels::Apply apply_;
  DropoutKernels::ApplyAndDraw apply_and_draw_ = nullptr;
  DropoutKernels::DrawAndApply draw_and_apply_ = nullptr;
  ApplyOptions options_;
};

std::size_t used_bytes(const plan::Dropout& plan) {
  return math::ceil_div<std::size_t>(element_count(plan.mask_shape), 8);
}

void zero_padding(const plan::Dropout& plan) {
  std::ranges::fill(plan.mask.subspan(used_bytes(plan)), 0);
}

void write_mask(const plan::Dropout& plan) {
  const DropoutWalk walk(plan.rule, {}, plan.positions.first,
                         Axes<1>(plan.mask_shape, {&plan.positions.strides}).joined<0>());
  if (!walk.in_order()) std::ranges::fill(plan.mask, 0);
  walk.run(MaskWriter(plan.mask.data(), walk.in_order()));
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
  const DropoutWalk walk(plan.rule, {stored, stored != nullptr ? used_bytes(plan) : 0},
                         positions.first, axes.joined<2>());
  if (with_mask && (permuted || !walk.in_order() || plan.mask_shape != plan.shape)) return false;
  walk.run(ValueWriter(values, axes.joined<0, 1>(), with_mask ? plan.mask.data() : nullptr));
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
