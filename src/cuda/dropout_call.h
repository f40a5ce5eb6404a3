// A dropout call as its kernels see it, and how the host makes one from a plan.
#pragma once

#include <cstdint>
#include <span>

#include "cuda/dropout_bits.h"
#include "cuda/tile.h"
#include "plan/dropout.h"

namespace samedice::cuda {

struct DropoutCall {
  // The tensors of a walk. The first three are the sources.
  enum Tensor : std::uint8_t { input, residual, bias, output, stream, mask_bits, tensors };
  static constexpr int sources = 3;

  Tiling tiling;
  Decider::Plan decisions;

  std::uint8_t* mask = nullptr;
  std::int64_t mask_bytes = 0;
  StreamPositions mask_positions;

  Operand source[sources];  // an absent one has no data
  Operand out;
  DType input_type{}, out_type{};
  math::Scaling scaling;
  int warp_bytes = 0;

  // The values, and the mask too where that costs nothing.
  static DropoutCall for_values(const plan::Dropout& plan, const Cuda& where) {
    const plan::Dropout::Values& values = *plan.values;
    const Dims mask_strides = plan::broadcast_positions(plan.mask_shape).strides;
    plan::Axes<tensors> walk(
        plan.shape,
        {&values.input.strides, values.residual ? &values.residual->strides : &values.input.strides,
         values.bias ? &values.bias->strides : &values.input.strides, &values.out.strides,
         &plan.positions.strides, &mask_strides});
    walk.sort_by(output);
    const auto alignment = Tiling::Alignment::of(values.out);
    DropoutCall call;
    call.set_decisions(plan, where, only(walk, stream), alignment);
    if (!plan.mask.empty() && plan.mask_shape == plan.shape) {
      call.offer_mask(plan.mask, only(walk, mask_bits), alignment);
    }
    call.set_values(values, walk);
    return call;
  }

  // In the mask's own order, every tiling fills its words.
  static DropoutCall for_mask(const plan::Dropout& plan, const Cuda& where) {
    const Dims mask_strides = plan::broadcast_positions(plan.mask_shape).strides;
    const plan::Axes<2> walk(plan.mask_shape, {&plan.positions.strides, &mask_strides});
    DropoutCall call;
    call.set_decisions(plan, where, only(walk, 0), {piece_size, 0});
    call.offer_mask(plan.mask, only(walk, 1), {piece_size, 0});
    return call;
  }

  SAMEDICE_INLINE bool adds() const {
    return source[bias].data != nullptr || source[residual].data != nullptr;
  }

  // Whether tiles are flat, and all tensors have one type and are whole packets, which follow each
  // other except in the bias. A replayed GPU must take a packet at a time too.
  bool is_dense() const {
    const auto in_one_run = [](const Operand& tensor) {
      return tensor.data == nullptr || (tensor.in_packets && tensor.runs.single());
    };
    const math::KeepRule& rule = decisions.rule;
    if (Decider::follows_grid(rule) && rule.grid.width * out.element_bytes != 16) return false;
    return tiling.kind() == Tiling::Kind::flat && input_type == out_type && in_one_run(out) &&
           in_one_run(source[input]) && in_one_run(source[residual]) &&
           (source[bias].data == nullptr || source[bias].in_packets) && !source[bias].written;
  }

  SAMEDICE_DEVICE void write_mask(const Piece& piece, std::uint32_t word) const {
    if (piece.empty()) return;
    const std::int64_t at = mask_positions.runs.at(piece.index).offset >> 3;
    if (at + 4 <= mask_bytes && misalignment(mask) % 4 == 0) {
      return store(reinterpret_cast<std::uint32_t*>(mask + at), word);
    }
    SAMEDICE_UNROLL_BY(1)
    for (int i = 0; i < 4 && at + i < mask_bytes; ++i, word >>= 8) {
      store(mask + at + i, static_cast<std::uint8_t>(word));
    }
  }

  SAMEDICE_DEVICE void pad_mask() const {
    if (block_index() != 0) return;
    const std::int64_t words = math::ceil_div<std::int64_t>(tiling.count(), piece_size);
    const std::int64_t at = 4 * words + thread_index();
    if (at < mask_bytes) store(mask + at, std::uint8_t{0});
  }

 private:
  void set_decisions(const plan::Dropout& plan, const Cuda& where, const plan::Axes<1>& walk,
                     Tiling::Alignment alignment) {
    const math::KeepRule& rule = plan.rule;
    const bool grid = Decider::follows_grid(rule);
    tiling = Tiling::choose(walk.joined<0>(), plan.positions.first,
                            grid && rule.grid.width == 1 ? rule.grid.threads : 0, alignment);
    const bool crossed = tiling.kind() == Tiling::Kind::patches;
    decisions = {rule, plan.stored,
                 grid ? Seeding{rule.grid.seed, rule.grid.offset, where.random_state}
                      : Seeding{rule.portable.seed, rule.portable.offset, where.random_state},
                 Divisor(grid ? rule.grid.threads : 1),
                 StreamPositions(tiling, walk, plan.positions.first, crossed)};
  }

  // Takes the mask if pieces or crossings can be its words.
  void offer_mask(std::span<std::uint8_t> bytes, const plan::Axes<1>& walk,
                  Tiling::Alignment alignment) {
    const auto accepts = [&](const Tiling& offered, bool crossed) {
      if (crossed && offered.kind() != Tiling::Kind::patches) return false;
      if (!offered.fills_words((crossed ? offered.crosswise(walk) : walk).joined<0>(), crossed)) {
        return false;
      }
      tiling = offered;
      mask = bytes.data();
      mask_bytes = std::ssize(bytes);
      mask_positions = StreamPositions(tiling, walk, 0, crossed);
      return true;
    };
    if (accepts(tiling, false) || accepts(tiling, true)) return;
    // A replayed GPU's stream follows memory, and the mask may run across it.
    if (tiling.kind() == Tiling::Kind::flat) {
      accepts(Tiling::choose(walk.joined<0>(), 0, 0, alignment), true);
    }
  }

  void set_values(const plan::Dropout::Values& values, const plan::Axes<tensors>& walk) {
    const auto with_own_slot = [&](const ConstView& view, Tensor tensor) {
      const Operand operand(view, only(walk, tensor).joined<0>(), values.out, warp_bytes);
      warp_bytes = operand.slot_end();
      return operand;
    };
    source[input] = with_own_slot(values.input, input);
    if (values.bias) source[bias] = with_own_slot(*values.bias, bias);
    if (values.residual) source[residual] = with_own_slot(*values.residual, residual);
    // Results replace the residual, or else an input of their size.
    const Operand& replaced = source[values.residual ? residual : input];
    out = replaced.element_bytes == size_of(values.out.dtype)
              ? Operand(values.out, walk.joined<output>(), values.out, replaced.slot)
              : with_own_slot(values.out, output);
    input_type = values.input.dtype;
    out_type = values.out.dtype;
    scaling = values.scaling;
  }
};

}  // namespace samedice::cuda
